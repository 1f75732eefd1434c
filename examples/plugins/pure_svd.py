"""A plugin in one file: recsys run examples/plugins/pure_svd.py:PureSVD"""

from pydantic import PositiveInt
from sklearn.utils.extmath import randomized_svd

from recsys_plugins.models.fold_in import FoldIn
from recsys_plugins.models.settings import Range
from recsys_plugins.settings import Settings


class PureSVDSettings(Settings):
    embedding_size: PositiveInt = 16


class PureSVD(FoldIn):
    """Projects a history onto the main directions of the user-item matrix."""

    Settings = PureSVDSettings
    search_space = {"embedding_size": Range(low=4, high=128, log=True)}

    def fit(self):
        matrix = self.dataset.histories.matrix(self.n_items)
        _, _, directions = randomized_svd(matrix, self.settings.embedding_size, random_state=self.config["seed"])
        self.use_factors(directions.T, regularization=0.001)
