"""An exported model, in memory and ready to answer. Imports neither torch nor RecBole."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.pipeline.answers import Answer, items_frame, items_text
from recsys_plugins.pipeline.requests import Event, Id
from recsys_plugins.retrieval.manifest import open_checked
from recsys_plugins.retrieval.migrations import version_1, version_2
from recsys_plugins.retrieval.pipeline_files import load_pipeline
from recsys_plugins.settings import DEFAULT_K


class Reply(dict[str, Any]):
    """An answer as the API sends it: `items`, `source`, `unknown_items` and `unknown_features`."""

    @classmethod
    def of(cls, answer: Answer) -> "Reply":
        """Takes over the answer's items. A missing title becomes None."""
        for item in answer.items:
            item["title"] = item["title"] or None
        unknown = {"unknown_items": answer.unknown_items, "unknown_features": answer.unknown_features}
        return cls(items=answer.items, source=answer.source, **unknown)

    def to_frame(self) -> pd.DataFrame:
        """A row for each item, with its `rank` from 1."""
        return items_frame(self["items"])

    def __repr__(self) -> str:
        return f"<Reply from {self['source']}: {items_text(self['items'])}>"


class Bundle:
    """A folder that `export` wrote. Its methods give the API's replies, from the same `pipeline` as a `Recommender`.

    Args:
        path: The bundle's folder. Every file in it is checked against its checksum.
        mapped: Leave the arrays in their file, for processes to share. The folder must then not be changed.

    Attributes:
        recommend: `Pipeline.recommend`, which gives an `Answer` with notes.
        recommend_all: `Pipeline.recommend_all`, which gives many users' lists as a DataFrame.
        set_unavailable: `Pipeline.set_unavailable`.
    """

    def __init__(self, path: Path | str, mapped: bool = False) -> None:
        checked = open_checked(Path(path))
        self.manifest = checked.manifest
        if checked.version_1:
            self.pipeline = version_1.load_pipeline(checked.folder, checked.version_1)
        elif checked.format_version == 2:
            self.pipeline = load_pipeline(checked.folder, mapped, version_2.upgrade_node)
        else:
            self.pipeline = load_pipeline(checked.folder, mapped)
        self.recommend, self.recommend_all = self.pipeline.recommend, self.pipeline.recommend_all
        self.set_unavailable = self.pipeline.set_unavailable
        # Whatever is built on first use is built now, and not while a client waits.
        snapshot = self.pipeline.snapshot
        self.for_user(snapshot.user_ids.text([1])[0])
        self.for_visitor(snapshot.item_ids.text([1]))

    def for_user(
        self,
        user_id: Id,
        k: int = DEFAULT_K,
        exclude: Iterable[Id] = (),
        candidates: Iterable[Id] | None = None,
        **more: Any,
    ) -> Reply:
        """A known user's list. An unknown user gets popularity. `more` takes any argument of `Pipeline.recommend`."""
        return Reply.of(self.recommend(user_id, k=k, exclude=exclude, candidates=candidates, **more))

    def for_visitor(
        self,
        history: Iterable[Event] = (),
        features: Mapping[str, Any] | None = None,
        k: int = DEFAULT_K,
        exclude: Iterable[Id] = (),
        candidates: Iterable[Id] | None = None,
        **more: Any,
    ) -> Reply:
        """A list for a history (oldest first), features or both. `more` is as for `for_user`."""
        return Reply.of(self.recommend(None, history, features, k, exclude=exclude, candidates=candidates, **more))

    def similar(self, item_id: Id, k: int = DEFAULT_K, **rules: Any) -> Reply:
        """Up to k items that are like this one. `rules` takes the other arguments of `Pipeline.similar`."""
        return Reply.of(self.pipeline.similar(item_id, k, **rules))

    def __repr__(self) -> str:
        manifest = self.manifest
        return f"<Bundle {manifest.model}: {manifest.users:,} users, {manifest.items:,} items, {manifest.exported}>"
