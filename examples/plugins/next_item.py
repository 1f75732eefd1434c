"""A plugin that reads a history in order: recsys run examples/plugins/next_item.py:NextItem"""

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from scipy import linalg, sparse

from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.pipeline.scorers.item_matrix import HistoryWeights, ItemMatrixScorer
from recsys_plugins.settings import Settings


class NextItemSettings(Settings):
    window: PositiveInt = 20
    decay: float = Field(0.8, gt=0, le=1)
    regularization: PositiveFloat = 300.0


class NextItem(FittedPlugin):
    """A ridge regression from the latest items to the next one. It holds a dense items x items matrix."""

    Settings = NextItemSettings
    capabilities = Capabilities(history=True)
    other_parameter_name = ["weights"]

    def fit(self):
        histories = self.dataset.histories
        rows = np.arange(len(histories.items))
        # For each event, the events just before it.
        starts = np.maximum(histories.offsets[histories.owners], rows - self.settings.window)
        inputs = self._recency().matrix(histories.between(starts, rows), self.n_items)
        targets = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, histories.items)), inputs.shape)
        gram = (inputs.T @ inputs).toarray() + self.settings.regularization * np.eye(self.n_items, dtype=np.float32)
        self.weights = linalg.solve(gram, (inputs.T @ targets).toarray(), assume_a="pos")

    def export(self):
        """Scores, explanations and serving all follow from this."""
        return ItemMatrixScorer(self.weights, self._recency())

    def _recency(self):
        return HistoryWeights(window=self.settings.window, decay=self.settings.decay)
