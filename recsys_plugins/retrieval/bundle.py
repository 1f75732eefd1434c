"""An exported model, in memory and ready to answer. Imports neither torch nor RecBole."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load_file

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.ids import Ids
from recsys_plugins.core.lists import Lists
from recsys_plugins.data.features import Feature
from recsys_plugins.errors import UserError
from recsys_plugins.models.capabilities import Source
from recsys_plugins.pipeline.answers import mix_members
from recsys_plugins.pipeline.directory import Directory
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.retrieval.index import Found
from recsys_plugins.retrieval.manifest import open_checked
from recsys_plugins.retrieval.members import ARRAYS, Eligible, Member, Person, save_arrays
from recsys_plugins.settings import DEFAULT_K

_USER_IDS = "user_ids.parquet"
_ITEM_IDS = "item_ids.parquet"
_TITLES = "titles.parquet"

# `items`, `source` and `unknown_items`, as the API sends them.
Reply = dict[str, Any]


def member_folder(folder: Path, place: int) -> Path:
    return folder / f"member-{place}"


class Bundle:
    """Gives exactly min(k, eligible) items. `exclude` adds to what is hidden; `candidates` limits the choice.

    Ids are the data's own; numbers are taken as their text.
    """

    def __init__(self, path: Path | str) -> None:
        self.manifest, folder = open_checked(Path(path))
        features = self.manifest.features
        self.directory = _load_directory(folder, features)
        self.labels = list(zip([None, *self.directory.item_ids.index], _titles(folder), strict=True))
        self.members = [
            Member(member_folder(folder, place), info, [feature.name for feature in features])
            for place, info in enumerate(self.manifest.members)
        ]
        # Whatever is built on first use is built now, and not while a client waits.
        self.for_user("")
        self.for_visitor(self.directory.item_ids.text([1]))

    def for_user(
        self, user_id: str, k: int = DEFAULT_K, exclude: Sequence[str] = (), candidates: Sequence[str] | None = None
    ) -> Reply:
        query = self.directory.user(str(user_id))
        eligible, unknown = self._eligible(self.directory.hidden(query), exclude, candidates)
        return self._recommend(int(query.users[0]), k, eligible, unknown)

    def for_visitor(
        self,
        history: Sequence[str] = (),
        features: Mapping[str, Any] | None = None,
        k: int = DEFAULT_K,
        exclude: Sequence[str] = (),
        candidates: Sequence[str] | None = None,
    ) -> Reply:
        query, strangers = self.directory.visitor(list(map(str, history)), features or {})
        eligible, unknown = self._eligible(query.history.items, exclude, candidates)
        return self._recommend(query, k, eligible, list(dict.fromkeys(strangers + unknown)))

    def similar(self, item_id: str, k: int = DEFAULT_K) -> Reply:
        """In a hybrid, by the first member that can tell."""
        member = next((member for member in self.members if member.info.similar), None)
        if member is None:
            raise UserError(f"{self.manifest.model} has no notion of similar items. Export a model that has, like ALS.")
        if not (item := self.directory.item_ids.number_of.get(str(item_id))):
            raise UserError(f"The catalogue has no item '{item_id}'.")
        return {"items": self._described(*member.similar(item, k)), "source": Source.MODEL.label, "unknown_items": []}

    def _eligible(
        self, seen: np.ndarray, exclude: Sequence[str], candidates: Sequence[str] | None
    ) -> tuple[Eligible, list[str]]:
        if not exclude and candidates is None:
            return Eligible(seen), []
        named = list(map(str, [*exclude, *(candidates or ())]))
        items = self.directory.item_ids.numbers(named)
        hidden = np.concatenate([seen, items[: len(exclude)]])
        among = None if candidates is None else np.setdiff1d(items[len(exclude) :], np.append(hidden, 0))
        return Eligible(hidden, among), list(dict.fromkeys(named[place] for place in np.flatnonzero(items == 0)))

    def _recommend(self, person: Person, k: int, eligible: Eligible, unknown: list[str]) -> Reply:
        if self.manifest.mixer is None:
            (items, scores), source = self.members[0].best(person, k, eligible)
            entries = self._described(items, scores)
        else:
            (items, scores), source, fillers = self._mixed(self.manifest.mixer, person, k, eligible)
            entries = self._described(items, scores, fillers)
        if len(items) < k:
            more, counts = self.members[0].popularity.best(k - len(items), eligible.without(items))
            if len(items):
                # They repeat the last score, so that sorting by score keeps them last.
                entries += self._described(more, np.full(len(more), scores[-1]), [Source.POPULARITY.label] * len(more))
            elif len(more):
                entries, source = self._described(more, counts), Source.POPULARITY
        return {"items": entries, "source": source.label, "unknown_items": unknown}

    def _mixed(self, mixer: Mixer, person: Person, k: int, eligible: Eligible) -> tuple[Found, Source, list[str]]:
        depth, lists, sources = max(k, self.manifest.mixed_depth), {}, {}
        for member in self.members:
            (items, scores), sources[member.info.model] = member.best(person, depth, eligible)
            lists[member.info.model] = own = Lists.empty(1, depth)
            own.items[0, : len(items)], own.scores[0, : len(items)] = items, scores
        mixed, source = mix_members(mixer, lists, sources, k)
        filled = mixed.items > 0
        return (mixed.items[filled], mixed.scores[filled]), source, [mixed.members[at] for at in mixed.sources[filled]]

    def _described(self, items: np.ndarray, scores: np.ndarray, fillers: Sequence[str] = ()) -> list[dict[str, Any]]:
        labels = self.labels
        entries = [
            {"item_id": labels[item][0], "score": score, "title": labels[item][1]}
            for item, score in zip(items.tolist(), scores.tolist(), strict=True)
        ]
        for entry, model in zip(entries, fillers, strict=False):
            entry["model"] = model
        return entries


def save_catalogue(folder: Path, directory: Directory, titles: list[str]) -> None:
    """What all members share."""
    directory.user_ids.save(folder / _USER_IDS)
    directory.item_ids.save(folder / _ITEM_IDS)
    pq.write_table(pa.table({"title": titles}), folder / _TITLES)
    ragged = {"histories": directory.histories, "low_rated": directory.low_rated}
    save_arrays(
        folder, {f"{key}.{part}": getattr(ragged[key], part) for key in ragged for part in ("offsets", "items")}
    )


def _load_directory(folder: Path, features: list[Feature]) -> Directory:
    """Without ratings and known users' features, which have already gone into their vectors and lists."""
    arrays = load_file(folder / ARRAYS)

    def ragged(key: str) -> Histories:
        items = arrays[f"{key}.items"]
        return Histories(arrays[f"{key}.offsets"], items, np.broadcast_to(np.float32("nan"), len(items)))

    user_ids, item_ids = Ids.load(folder / _USER_IDS), Ids.load(folder / _ITEM_IDS)
    return Directory(user_ids, item_ids, ragged("histories"), features, {}, ragged("low_rated"))


def _titles(folder: Path) -> list[str | None]:
    return [title or None for title in pq.ParquetFile(folder / _TITLES).read()["title"].to_pylist()]
