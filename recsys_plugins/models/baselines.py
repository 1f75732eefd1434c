"""Pop and Random. They replace RecBole's models of these names, whose figures change with the batch size."""

from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.pipeline.scorers.baselines import Popularity, Shuffled


class _Baseline(FittedPlugin):
    def fit(self) -> None:
        """Do nothing, because these models need only the counts and histories that the training set holds."""


class Pop(_Baseline):
    """Ranks by the number of training interactions."""

    capabilities = Capabilities(popularity=True)

    def export(self) -> Popularity:
        return self.dataset.popular_items()


class Random(_Baseline):
    """Gives each user their own random order."""

    capabilities = Capabilities(anyone=True, new_items=True, random_order=True)

    def export(self) -> Shuffled:
        return Shuffled(self.config["seed"], self.n_items, self.dataset.histories.latest(1)[:, 0])
