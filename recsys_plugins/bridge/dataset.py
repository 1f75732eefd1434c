"""The training data that a model receives, as a subclass of RecBole's Dataset."""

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
from recsys_plugins.core.query import Query
from recsys_plugins.core.trends import decayed_counts
from recsys_plugins.data.split import Split
from recsys_plugins.pipeline.scorers.base import LAST_RESORT
from recsys_plugins.pipeline.scorers.baselines import Popularity

_LOGGER = getLogger(__name__)
_LOGGER.setLevel(ERROR)  # RecBole's Dataset warns about padding, which users cannot change.


class TrainingSet(Dataset):
    """The training rows and features that a model receives as `dataset`.

    It keeps no reference to the split, so a model cannot reach the held-out rows. RecBole's loading, filtering and
    numbering do not run. Users and items are numbered from 1, and number 0 is padding.

    Args:
        config: The model's configuration, which gives RecBole's field names.
        split: The split from which the rows are taken.
        parts: The parts of the split to train on, such as `("train", "valid")`.

    Attributes:
        histories: Each user's training rows in order. Row `u` belongs to user number `u`.
        users: The table of user features.
        items: The table of item features.
        task: What is to be predicted, including whether an item may be recommended again.
        ordered: Whether the task is to predict what comes next.
        event_kinds: The names of the kinds of event in the data, such as view and purchase. Empty if it has none.
        ranks_new_items: Whether the model is tested on items that have no training rows.
        grades_fallback: Whether users whom the model cannot serve are evaluated on popular items, and not on none.
        fallback_half_life: The half-life of the popularity that users get if the model cannot serve them.
    """

    def __init__(self, config: Config, split: Split, parts: tuple[str, ...]) -> None:
        self.config, self.dataset_name, self.logger = config, split.info.dataset, _LOGGER
        self._get_preset()
        self._get_field_from_config()

        self.histories = split.histories(*parts)
        self.users, self.items = split.users, split.items
        self.task, self.fallback_half_life = split.task, split.info.fallback_half_life
        self.ordered, self.event_kinds = split.info.ordered, split.info.event_kinds
        self.grades_fallback = split.protocol.fallback
        self.ranks_new_items = split.protocol.splitter.tests_new_items

        for field, ids in ((self.uid_field, split.user_ids), (self.iid_field, split.item_ids)):
            self.set_field_property(field, FeatureType.TOKEN, FeatureSource.INTERACTION, 1)
            self.field2id_token[field] = np.array([None, *ids.index], dtype=object)
            self.field2token_id[field] = ids.number_of
        rating_fields = [config["RATING_FIELD"]] if "rating" in split.parts["train"] else []
        for field in [*rating_fields, self.time_field]:
            self.set_field_property(field, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)
        self.user_feat = self.item_feat = None
        self.feat_name_list = ["inter_feat"]

    def __len__(self) -> int:
        return len(self.histories.items)

    @cached_property
    def inter_feat(self) -> Interaction:
        """The training rows as RecBole's table. It is large, so it is built only when a model first reads it."""
        histories = self.histories
        columns = {self.uid_field: histories.owners, self.iid_field: histories.items.astype(np.int64)}
        if self.config["RATING_FIELD"] in self.field2type:
            columns[self.config["RATING_FIELD"]] = histories.ratings.copy()
        # RecBole's float32 is too coarse for Unix times, so the time field holds each row's position in its history.
        places = np.arange(len(self)) - np.repeat(histories.offsets[:-1], histories.lengths)
        columns[self.time_field] = places.astype(np.float32)
        return Interaction({field: torch.from_numpy(values) for field, values in columns.items()})

    def inter_matrix(self, form: str = "coo", value_field: str | None = None) -> sparse.spmatrix:
        """Return the training rows as a sparse matrix of users by items.

        Args:
            form: The sparse format, "coo" or "csr".
            value_field: The field that fills the cells, such as the rating. By default a cell is 1, even if the user
                had the item several times, because RecBole's models expect that.

        Returns:
            A matrix of shape (user_num, item_num).
        """
        if self.task.repeats and value_field is None:
            return self.histories.matrix(self.item_num).asformat(form)
        return super().inter_matrix(form, value_field)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The number of training rows of each item, indexed by item number."""
        return np.bincount(self.histories.items, minlength=self.item_num).astype(np.float32)

    def popular_items(self, half_life: float | None = None) -> Popularity:
        """Return a scorer that ranks items by their number of training rows.

        Args:
            half_life: The age at which a row counts half, in the unit of `Histories.ages`. With None, age is ignored.

        Returns:
            A scorer that gives every user the same scores.
        """
        if half_life is None:
            return Popularity(self.popularity, "events" if self.task.repeats else "users")
        # A tiny share of the all-time count breaks ties between items whose decayed counts are zero.
        counts = decayed_counts(self.histories, self.item_num, half_life) + LAST_RESORT * self.popularity
        return Popularity(counts, "recent events")

    @cached_property
    def trained_users(self) -> np.ndarray:
        """Maps each user number to itself, or to 0 (anonymous) if the user has no training rows."""
        return np.arange(self.user_num) * (self.histories.lengths > 0)

    @cached_property
    def negative_sampler(self) -> NegativeSampler:
        """Draws items with which a user has no training row."""
        return NegativeSampler(self.histories.matrix(self.item_num))

    def query(self, users: np.ndarray) -> Query:
        """Build the input with which a model scores known users.

        Args:
            users: User numbers.

        Returns:
            A query with a row for each user, holding their training history and their features.
        """
        return Query.of_users(users, self.histories, self.users.codes)
