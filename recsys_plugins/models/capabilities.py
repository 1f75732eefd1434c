"""The declaration of what a model can do. Other code asks this, and never tests a model's name."""

from pydantic import Field

from recsys_plugins.pipeline.sources import AcceptedInputs


class Capabilities(AcceptedInputs):
    """What a model can do. A plugin declares it in its attribute `capabilities`, and every field defaults to false.

    Attributes:
        history: The model scores from the history that it is given, so it can serve visitors and use new events.
        features: The model scores from the user features that it is given.
        anyone: The model can make a list for a user of whom it knows nothing.
        new_items: The model scores items that had no training rows.
        embeddings: The score is one dot product, which FAISS can search. This needs the base class `Embeddings`.
        ratings: The model predicts ratings on the scale of the data. This needs the base class `Ratings`.
        uncertainty: The model gives intervals with those ratings, and can explore.
        random_order: The model lists items at random, so it wins a comparison only by luck.
        popularity: The model gives everyone the same popular items, so others must clearly beat it to be shipped.
    """

    new_items: bool = Field(False, description="Scores items that had no training rows.")
    embeddings: bool = Field(False, description="Its score is one dot product, which FAISS can search.")
    ratings: bool = Field(False, description="Predicts ratings on their own scale.")
    uncertainty: bool = Field(False, description="Gives intervals with those ratings, and can explore.")
    random_order: bool = Field(False, description="Lists items at random, so it wins a comparison only by luck.")
    popularity: bool = Field(False, description="Gives everyone the same popular items.")
