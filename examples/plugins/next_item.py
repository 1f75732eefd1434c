"""A plugin that reads a history in order: recsys run examples/plugins/next_item.py:NextItem"""

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from scipy import linalg, sparse

from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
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
        inputs = self._recent(histories.items, histories.offsets[histories.owners], rows)
        targets = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, histories.items)), inputs.shape)
        gram = (inputs.T @ inputs).toarray() + self.settings.regularization * np.eye(self.n_items, dtype=np.float32)
        self.weights = linalg.solve(gram, (inputs.T @ targets).toarray(), assume_a="pos")

    def score(self, query):
        history = query.history
        return self._recent(history.items, history.offsets[:-1], history.offsets[1:]) @ self.weights

    def _recent(self, items, starts, ends):
        """A row for each of the stretches `items[start:end]`, in which later items weigh more."""
        rows, ages = np.nonzero(np.arange(self.settings.window) < (ends - starts)[:, None])
        weights = (self.settings.decay**ages).astype(np.float32)
        return sparse.csr_matrix((weights, (rows, items[ends[rows] - 1 - ages])), (len(ends), self.n_items))
