"""ContentBased, which fits a ridge regression for each user on the embeddings of the items' text."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.linalg import orthogonal_procrustes

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.dataset import TrainingSet
from recsys_plugins.data.features import FeatureTable
from recsys_plugins.errors import UserError
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.fold_in import FoldIn
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.models.text import DEFAULT_ENCODER, centred, text_vectors
from recsys_plugins.settings import Settings


class ContentBasedSettings(Settings):
    text_encoder: str = Field(
        DEFAULT_ENCODER,
        min_length=1,
        description="A transformers or sentence-transformers model, as NAME or NAME@revision, or its folder.",
    )
    embedding_size: PositiveInt = Field(256, description="How many of the text vectors' main directions are kept.")
    regularization: PositiveFloat = Field(
        1.0, description="The ridge penalty, in units of the mean eigenvalue so that it suits any catalogue."
    )


class ContentBased(FoldIn):
    """Text embeddings, weighed by the user's own history. Uses no other user's taste."""

    Settings = ContentBasedSettings
    settings: ContentBasedSettings
    capabilities = Capabilities(history=True, new_items=True, embeddings=True)
    embeddings_of = "their text"
    search_space: ClassVar[SearchSpace] = {
        "regularization": Range(low=0.1, high=100.0, log=True),
        "embedding_size": [64, 128, 256, 512],
    }

    def __init__(self, config: Config, dataset: TrainingSet) -> None:
        super().__init__(config, dataset)
        self.item_columns = dataset.items.columns.text

    def fit(self) -> None:
        """Encode each item's text, and use the centred vectors as the item factors."""
        vectors = text_vectors(self.dataset.items.texts, self.settings.text_encoder)
        factors = centred(vectors, min(self.settings.embedding_size, vectors.shape[1]))
        described = factors.any(axis=1)
        trained = np.count_nonzero(described & (self.dataset.popularity > 0))
        if not trained:
            raise UserError(
                "ContentBased needs item text that tells the items apart, and this data has none. Name it in the "
                "dataset's YAML, as in 'items: {file: products.csv, id: product_id, text: [name, category]}'."
            )
        if blank := self.n_items - 1 - np.count_nonzero(described):
            self.notes = [
                f"{blank:,} of {self.n_items - 1:,} items have no text. They rank below every item that matches "
                "a history, and a history of such items alone gets the popular items."
            ]
        mean_eigenvalue = trained / factors.shape[1]
        self.use_factors(factors, self.settings.regularization * mean_eigenvalue)

    def new_item_vectors(self, items: FeatureTable) -> torch.Tensor:
        texts, size = [*self.dataset.items.texts, *items.texts[1:]], self.item_factors.shape[1] - 1
        vectors = text_vectors(texts, self.settings.text_encoder)
        known, new = np.split(centred(vectors, size, vectors[: self.n_items]), [self.n_items])
        # Principal components are determined only up to a rotation, so the new ones are rotated to match the saved
        # ones.
        rotation = orthogonal_procrustes(known, self.item_factors[:, :size])[0]
        return torch.from_numpy(np.pad(new @ rotation, ((0, 0), (0, 1))))
