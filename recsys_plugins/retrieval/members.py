"""One model inside a bundle: an index of its embeddings, or its stored lists."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from recsys_plugins.core.query import Query
from recsys_plugins.models.capabilities import Source
from recsys_plugins.models.ridge import Ridge
from recsys_plugins.retrieval.index import Found, best_of, load_index
from recsys_plugins.retrieval.manifest import MemberInfo
from recsys_plugins.retrieval.towers import OnnxTower

ARRAYS = "arrays.safetensors"
INDEX = "index.faiss"
SIMILAR_INDEX = "similar.faiss"
TOWER = "tower.onnx"

# A known user's number, or a visitor's query.
Person = int | Query


def save_arrays(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    # `save_file` would make a file that only its owner can read, and a container runs as someone else.
    (folder / ARRAYS).write_bytes(save({name: np.array(array, order="C", copy=None) for name, array in arrays.items()}))


@dataclass(frozen=True, eq=False)
class Eligible:
    """What a list may hold: anything but `hidden`, or only `among`, which is distinct and has nothing hidden."""

    hidden: np.ndarray
    among: np.ndarray | None = None

    def without(self, items: np.ndarray) -> "Eligible":
        among = None if self.among is None else np.setdiff1d(self.among, items)
        return Eligible(np.concatenate([self.hidden, items]), among)

    def first(self, items: np.ndarray, scores: np.ndarray, k: int) -> Found:
        """The first k that are eligible, of a list that may be padded."""
        allowed = ~np.isin(items, self.hidden) if self.among is None else np.isin(items, self.among)
        places = np.flatnonzero(allowed & (items > 0))[:k]
        return items[places], scores[places]


class Popularity:
    def __init__(self, counts: np.ndarray) -> None:
        self.counts = counts
        self.items, self.scores = best_of(np.arange(1, len(counts)), counts[1:], len(counts))

    def best(self, k: int, eligible: Eligible) -> Found:
        if eligible.among is not None:
            return best_of(eligible.among, self.counts[eligible.among], k)
        reach = k + len(eligible.hidden)
        return eligible.first(self.items[:reach], self.scores[:reach], k)


class Member:
    tower: Callable[[Query], np.ndarray]

    def __init__(self, folder: Path, info: MemberInfo, feature_names: list[str]) -> None:
        self.info, self.arrays = info, load_file(folder / ARRAYS)
        self.sources = list(map(Source, self.arrays["sources"].tolist()))
        self._visitor_sources: dict[tuple[bool, bool], Source] = {}
        self.popularity = Popularity(self.arrays["popularity"])
        if info.index:
            self.index = load_index(folder / INDEX, info.index)
        if info.similar == "same index":
            self.similar_index = self.index
        elif info.similar not in ("stored", None):
            self.similar_index = load_index(folder / SIMILAR_INDEX, info.similar)
        if info.tower == "onnx":
            self.tower = OnnxTower(folder / TOWER, feature_names)
        elif info.tower == "ridge":
            ridge = Ridge(self.arrays["item_factors"], self.arrays["gram"], float(self.arrays["confidence"]))
            self.tower = lambda query: ridge.user_vectors(query.history)[0]

    def best(self, person: Person, k: int, eligible: Eligible) -> tuple[Found, Source]:
        """Stored lists may run out before k."""
        if not isinstance(person, int) and self.info.tower is None:
            person = 0
        source = self.sources[person] if isinstance(person, int) else self._source_for_visitor(person)
        if source == Source.POPULARITY:
            return self.popularity.best(k, eligible), source
        if isinstance(person, int) and not self.info.index:
            return eligible.first(self.arrays["list_items"][person], self.arrays["list_scores"][person], k), source
        vector = self.arrays["user_vectors"][person] if isinstance(person, int) else self.tower(person)
        if eligible.among is not None:
            return self.index.search_among(vector, k, eligible.among), source
        return self.index.search(vector, k, eligible.hidden), source

    def _source_for_visitor(self, query: Query) -> Source:
        """It depends only on what kind of facts are given, and working it out takes a tenth of a query's time."""
        facts = len(query.history.items) > 0, any(map(np.count_nonzero, query.features.values()))
        if facts not in self._visitor_sources:
            self._visitor_sources[facts] = Source(self.info.capabilities.sources(query)[0])
        return self._visitor_sources[facts]

    def similar(self, item: int, k: int) -> Found:
        """Only an item that scores above zero counts as similar."""
        if self.info.similar == "stored":
            items, scores = self.arrays["similar_items"][item, :k], self.arrays["similar_scores"][item, :k]
        else:
            itself = np.array([item])
            items, scores = self.similar_index.search(self.similar_index.vectors(itself)[0], k, itself)
        return items[scores > 0], scores[scores > 0]
