"""Load an exported model and ask it for lists. This module imports neither torch nor RecBole."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self, Unpack

import pandas as pd

from recsys_plugins.pipeline.answers import Answer, items_frame, items_text
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.requests import Event
from recsys_plugins.pipeline.rules import Id, ItemRules, Rules
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.retrieval.manifest import Manifest, read_and_verify
from recsys_plugins.retrieval.migrations import version_1, version_2
from recsys_plugins.retrieval.pipeline_files import load_pipeline
from recsys_plugins.retrieval.settings import MANIFEST
from recsys_plugins.settings import DEFAULT_K


def read_snapshot(path: Path, file_name: str = MANIFEST) -> tuple[Manifest, DataSnapshot]:
    """Read a bundle's manifest and data. Unlike `Bundle`, this loads no FAISS, so it is safe beside torch on macOS."""
    manifest, folder, saved = read_and_verify(path, file_name)
    if saved["format_version"] == 1:
        snapshot = version_1.load_snapshot(folder, saved["manifest"])
    else:
        snapshot = _load_any_version(folder, saved, mapped=True).snapshot
    return _with_protocol(manifest, snapshot, saved), snapshot


def _load_any_version(folder: Path, saved: dict[str, Any], mapped: bool) -> Pipeline:
    """Load the pipeline in a data folder. `saved` is the content of the manifest's file."""
    if saved["format_version"] == 1:
        return version_1.load_pipeline(folder, saved["manifest"])
    return load_pipeline(folder, mapped, version_2.upgrade_node if saved["format_version"] == 2 else dict)


def _with_protocol(manifest: Manifest, snapshot: DataSnapshot, saved: dict[str, Any]) -> Manifest:
    """Add what is known about the protocol to a manifest of a format version that did not record it."""
    protocol = manifest.protocol or version_2.known_protocol(snapshot, saved["format_version"])
    return manifest.model_copy(update={"protocol": protocol})


class ReplyDict(dict[str, Any]):
    """A reply of the HTTP API as a dictionary, without the `request_id` and the `bundle` that a server adds."""

    @classmethod
    def of(cls, answer: Answer) -> Self:
        """Convert an answer. Its items are changed in place, so that a missing title becomes None."""
        for item in answer.items:
            item["title"] = item["title"] or None
        unknown = {"unknown_items": answer.unknown_items, "unknown_features": answer.unknown_features}
        return cls(items=answer.items, source=answer.source, **unknown, notes=answer.notes)

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each item, and its `rank` from 1."""
        return items_frame(self["items"])

    def __repr__(self) -> str:
        return f"<Reply from {self['source']}: {items_text(self['items'])}>"


class Bundle:
    """An exported model, loaded from the folder that `export` wrote.

    It answers through the same pipeline as a `Recommender`. `for_user`, `for_visitor` and `similar` return what the
    HTTP API replies.

    Args:
        path: The bundle's folder. Every file in it is checked against its checksum.
        mapped: Whether to memory-map the arrays instead of reading them, so that several processes share them. The
            files must then not be changed while the bundle is in use.

    Attributes:
        manifest: Describes the model and the data that it was trained on.
        pipeline: Makes the lists.
        recommend: The method `Pipeline.recommend`, which returns an `Answer`.
        recommend_all: The method `Pipeline.recommend_all`, which returns many users' lists as a DataFrame.
        set_unavailable: The method `Pipeline.set_unavailable`, which keeps items out of every list.
    """

    def __init__(self, path: Path | str, mapped: bool = False) -> None:
        manifest, folder, saved = read_and_verify(Path(path))
        self.pipeline = _load_any_version(folder, saved, mapped)
        self.manifest = _with_protocol(manifest, self.pipeline.snapshot, saved)
        self.recommend, self.recommend_all = self.pipeline.recommend, self.pipeline.recommend_all
        self.set_unavailable = self.pipeline.set_unavailable
        # Two first requests fill the caches now, so that no client has to wait for that.
        snapshot = self.pipeline.snapshot
        for user_id in snapshot.user_ids.index[:1]:
            self.for_user(user_id)
        self.for_visitor(snapshot.item_ids.text([1]))

    def for_user(
        self,
        user_id: Id,
        k: int = DEFAULT_K,
        *,
        history: Iterable[Event] | None = None,
        features: Mapping[str, Any] | None = None,
        explain: bool = False,
        explore: float | None = None,
        **rules: Unpack[Rules],
    ) -> ReplyDict:
        """Recommend items to a known user.

        Args:
            user_id: The id of a user in the bundle. An unknown user gets the most popular items.
            k: The length of the list.
            history: The user's events since the export, oldest first, in the forms that `recommend` takes.
            features: Values of user features, which replace the stored ones.
            explain: Whether to give each item an `explanation`.
            explore: The weight of a rating's uncertainty in the ranking, as for `recommend`.
            **rules: Restrictions on the list, such as `exclude=["50"]`, as for `recommend`.

        Returns:
            A dictionary with `items`, `source`, `unknown_items`, `unknown_features` and `notes`.
        """
        return ReplyDict.of(self.recommend(user_id, history, features, k, explain, explore, **rules))

    def for_visitor(
        self,
        history: Iterable[Event] = (),
        features: Mapping[str, Any] | None = None,
        k: int = DEFAULT_K,
        *,
        explain: bool = False,
        explore: float | None = None,
        **rules: Unpack[Rules],
    ) -> ReplyDict:
        """Recommend items to someone who is not in the data, from their history, their features or both.

        Args:
            history: The visitor's events, oldest first, in the forms that `recommend` takes.
            features: Values of the dataset's user features, such as `{"age": 30}`.
            k: The length of the list.
            explain: Whether to give each item an `explanation`.
            explore: The weight of a rating's uncertainty in the ranking, as for `recommend`.
            **rules: Restrictions on the list, such as `exclude=["50"]`, as for `recommend`.

        Returns:
            A dictionary like that of `for_user`.
        """
        return ReplyDict.of(self.recommend(None, history, features, k, explain, explore, **rules))

    def similar(self, item_id: Id, k: int = DEFAULT_K, **rules: Unpack[ItemRules]) -> ReplyDict:
        """Find the items that are most similar to one item.

        Args:
            item_id: The id of an item in the bundle.
            k: The greatest length of the list.
            **rules: Restrictions on the list, as for `recommend`, except `only`.

        Returns:
            A dictionary like that of `for_user`, with up to k items.
        """
        return ReplyDict.of(self.pipeline.similar(item_id, k, **rules))

    def __repr__(self) -> str:
        manifest = self.manifest
        return f"<Bundle {manifest.model}: {manifest.users_text}, {manifest.items:,} items, {manifest.exported}>"
