"""RecBole's Dataset over our training rows."""

from functools import cached_property
from logging import ERROR, getLogger

import numpy as np
import torch
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType
from scipy import sparse

from recsys_plugins.bridge.config import Config
from recsys_plugins.bridge.sampling import NegativeSampler
from recsys_plugins.core.ids import Ids
from recsys_plugins.core.query import Query
from recsys_plugins.core.trends import decayed_counts
from recsys_plugins.data.split import Split
from recsys_plugins.pipeline.scorers.base import LAST_RESORT
from recsys_plugins.pipeline.scorers.baselines import Popularity

_LOGGER = getLogger(__name__)
_LOGGER.setLevel(ERROR)  # RecBole's Dataset warns about padding, on which no user can act


class TrainingSet(Dataset):
    """All that a model is given. It keeps no reference to the split, so no held-out pair can be reached.

    None of RecBole's loading, filtering or numbering runs. `histories` holds the rows by user in order, `users`
    and `items` the features, and `ordered` says whether the task is to predict what comes next.
    """

    def __init__(self, config: Config, split: Split, parts: tuple[str, ...]) -> None:
        self.config, self.dataset_name, self.logger = config, split.info.dataset, _LOGGER
        self._get_preset()
        self._get_field_from_config()

        self.histories = split.histories(*parts)
        self.users, self.items = split.users, split.items
        self.task, self.fallback_half_life = split.task, split.info.fallback_half_life
        self.ordered = split.info.ordered
        self.ranks_new_items = split.protocol.splitter.tests_new_items

        self._declare_ids(self.uid_field, split.user_ids)
        self._declare_ids(self.iid_field, split.item_ids)
        for field in [config["RATING_FIELD"]] * ("rating" in split.parts["train"]) + [self.time_field]:
            self.set_field_property(field, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)
        self.user_feat = self.item_feat = None
        self.feat_name_list = ["inter_feat"]

    def __len__(self) -> int:
        return len(self.histories.items)

    @cached_property
    def inter_feat(self) -> Interaction:
        """RecBole's table of the rows. It is large, and so is made only for a model that reads it."""
        histories = self.histories
        columns = {self.uid_field: histories.owners, self.iid_field: histories.items.astype(np.int64)}
        if self.config["RATING_FIELD"] in self.field2type:
            columns[self.config["RATING_FIELD"]] = histories.ratings.copy()
        # RecBole's times are float32, too coarse for epoch seconds. A row's place in its history is exact.
        places = np.arange(len(self)) - np.repeat(histories.offsets[:-1], histories.lengths)
        columns[self.time_field] = places.astype(np.float32)
        return Interaction({field: torch.from_numpy(values) for field, values in columns.items()})

    def _declare_ids(self, field: str, ids: Ids) -> None:
        self.set_field_property(field, FeatureType.TOKEN, FeatureSource.INTERACTION, 1)
        self.field2id_token[field] = np.array([None, *ids.index], dtype=object)
        self.field2token_id[field] = ids.number_of

    def inter_matrix(self, form: str = "coo", value_field: str | None = None) -> sparse.spmatrix:
        """RecBole's matrix of users by items. Its models expect ones, so a repeated pair counts once."""
        if self.task.repeats and value_field is None:
            return self.histories.matrix(self.item_num).asformat(form)
        return super().inter_matrix(form, value_field)

    @cached_property
    def popularity(self) -> np.ndarray:
        """Training interactions by item number."""
        return np.bincount(self.histories.items, minlength=self.item_num).astype(np.float32)

    def popular_items(self, half_life: float | None = None) -> Popularity:
        """A scorer of the training interactions. With a `half_life`, in the unit of `Histories.ages`, they fade."""
        if half_life is None:
            return Popularity(self.popularity, "events" if self.task.repeats else "users")
        # All-time counts order the items whose events have all faded to nothing.
        counts = decayed_counts(self.histories, self.item_num, half_life) + LAST_RESORT * self.popularity
        return Popularity(counts, "recent events")

    @cached_property
    def trained_users(self) -> np.ndarray:
        """By user number: the same number, or 0 for a user without training rows."""
        return np.arange(self.user_num) * (self.histories.lengths > 0)

    @cached_property
    def negative_sampler(self) -> NegativeSampler:
        return NegativeSampler(self.histories.matrix(self.item_num))

    def query(self, users: np.ndarray) -> Query:
        """These users with their training histories."""
        return Query.of_users(users, self.histories, self.users.codes)
