"""What a model can do, so that no caller has to know its name."""

from pydantic import Field

from recsys_plugins.pipeline.sources import AcceptedInputs


class Capabilities(AcceptedInputs):
    """What a model declares about itself. It also has `history`, `features` and `anyone`, from `AcceptedInputs`."""

    new_items: bool = Field(False, description="Scores items that had no training rows.")
    embeddings: bool = Field(False, description="Its score is one dot product, which FAISS can search.")
    ratings: bool = Field(False, description="Predicts ratings on their own scale.")
    uncertainty: bool = Field(False, description="Gives intervals with those ratings, and can explore.")
    random_order: bool = Field(False, description="Lists items at random, so it wins a comparison only by luck.")
