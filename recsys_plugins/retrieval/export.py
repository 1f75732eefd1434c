"""From a saved run to a bundle."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from recsys_plugins.console import say, track
from recsys_plugins.core.lists import Lists
from recsys_plugins.core.ranking import rank
from recsys_plugins.models.base import Scoring
from recsys_plugins.pipeline.directory import Directory
from recsys_plugins.retrieval.bundle import member_folder, save_catalogue
from recsys_plugins.retrieval.calibration import Probe, build_index, sample
from recsys_plugins.retrieval.likeness import Likeness
from recsys_plugins.retrieval.manifest import Manifest, MemberInfo, data_folder, require_room, seal
from recsys_plugins.retrieval.members import INDEX, SIMILAR_INDEX, TOWER, save_arrays
from recsys_plugins.retrieval.onnx_export import export_tower
from recsys_plugins.retrieval.precompute import KnownUsers
from recsys_plugins.retrieval.recommender import saved_members
from recsys_plugins.retrieval.settings import DEFAULT_STORED_DEPTH, IndexChoice
from recsys_plugins.store.experiment import Run
from recsys_plugins.workflows.training import refit_on_everything, reopen


def export(
    run: Run, target: Path | str, refit: bool = True, index: IndexChoice = "auto", depth: int = DEFAULT_STORED_DEPTH
) -> Manifest:
    """All that `recsys export` does. A bundle that is already at `target` stays until the new one is whole."""
    require_room(target := Path(target))
    split = run.experiment.split
    mixer, runs = saved_members(run)
    directory, mixed_depth = Directory.of(split), split.protocol.list_depth
    with data_folder(target) as folder:
        members = []
        for place, member in enumerate(runs):
            say(f"Refitting {member.model} on all interactions." if refit else f"Reading {member.model}.")
            scorer = refit_on_everything(member) if refit else reopen(member)
            writer = _MemberWriter(KnownUsers(scorer, directory), member_folder(folder, place), index)
            members.append(writer.write(member, max(depth, mixed_depth) if mixer else depth))

        save_catalogue(folder, directory, split.items.titles)
        manifest = Manifest(
            model=run.model,
            dataset=split.info.dataset,
            exported=datetime.now(UTC).isoformat(timespec="seconds"),
            refit=refit,
            users=len(split.user_ids),
            items=len(split.item_ids),
            features=directory.features,
            members=members,
            mixer=mixer,
            mixed_depth=mixed_depth,
        )
        seal(folder, manifest)
    return manifest


class _MemberWriter:
    def __init__(self, users: KnownUsers, folder: Path, index: IndexChoice) -> None:
        self.users, self.scorer, self.folder, self.index = users, users.scorer, folder, index
        self.arrays = {"sources": users.sources, "popularity": self.scorer.dataset.popularity}

    def write(self, run: Run, depth: int) -> MemberInfo:
        self.folder.mkdir()
        able = self.scorer.capabilities
        info = self._index() if able.embeddings else self._lists(depth)
        if able.history or able.features:
            info["tower"] = self._tower() if able.embeddings else None
            if not info["tower"]:
                say(f"In a bundle, {run.model} serves known users only. It offers visitors the popular items.")
                able = able.model_copy(update={"history": False, "features": False})
        info["similar"] = self._similar(depth)
        save_arrays(self.folder, self.arrays)
        return MemberInfo(model=run.model, run=run.identity, capabilities=able, **info)

    def _index(self) -> dict[str, Any]:
        self.arrays["user_vectors"] = self.users.vector_table()
        index, recall = build_index(self.scorer.item_vectors.cpu().numpy(), self.users.probes(), self.index)
        index.save(self.folder / INDEX)
        return {"index": index.kind, "recall": recall}

    def _lists(self, depth: int) -> dict[str, Any]:
        lists = self.users.lists(depth)
        self.arrays |= {"list_items": lists.items, "list_scores": lists.scores}
        return {}

    def _tower(self) -> str | None:
        model = self.scorer.model
        if ridge := getattr(model, "ridge", None):
            self.arrays |= {"item_factors": ridge.item_factors, "gram": ridge.gram, "confidence": ridge.confidence}
            return "ridge"
        if hasattr(model, "user_side"):
            export_tower(self.scorer, self.users.directory, self.folder / TOWER)
            return "onnx"
        return None

    def _similar(self, depth: int) -> str | None:
        scorer, likeness = self.scorer, Likeness(self.scorer)
        if isinstance(scorer.model, Scoring) and scorer.model.similarities(1) is not None:
            n_items = scorer.dataset.item_num
            lists = Lists.empty(n_items, min(depth, n_items))
            for item in track(range(1, n_items), "Similar items"):
                if alike := likeness.of(item):
                    best = rank(alike.scores[None], depth)
                    lists.items[item], lists.scores[item] = best.items, best.scores
            self.arrays |= {"similar_items": lists.items, "similar_scores": lists.scores}
            return "stored"
        if (units := likeness.vectors) is None:
            return None
        if scorer.capabilities.embeddings and np.allclose(units[1:], scorer.item_vectors.cpu().numpy()[1:]):
            return "same index"
        probes = [Probe(units[item], np.array([item])) for item in sample(np.arange(1, len(units)))]
        index = build_index(units, probes, self.index)[0]
        index.save(self.folder / SIMILAR_INDEX)
        return index.kind
