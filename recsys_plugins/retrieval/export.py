"""From a saved run to a bundle."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from recsys_plugins.console import logger
from recsys_plugins.data.loading import Source
from recsys_plugins.data.split import Split
from recsys_plugins.errors import UserError
from recsys_plugins.hybrid.choice import saved_members
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.scorers.vectors import VectorScorer
from recsys_plugins.retrieval.manifest import Manifest, MemberInfo, data_folder, seal
from recsys_plugins.retrieval.pipeline_files import save_pipeline
from recsys_plugins.retrieval.recommender import assemble
from recsys_plugins.retrieval.settings import DEFAULT_STORED_DEPTH, IndexChoice
from recsys_plugins.store.experiment import Run
from recsys_plugins.workflows.refreshing import newer_split

if TYPE_CHECKING:
    from recsys_plugins.models.trained import TrainedModel


def export(
    run: Run,
    target: Path | str,
    refit: bool = True,
    index: IndexChoice = "auto",
    depth: int = DEFAULT_STORED_DEPTH,
    *,
    dataset: Source | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Manifest:
    """Write a saved model or hybrid as a bundle. All that `recsys export` does.

    Args:
        run: Such as `experiment.run("ALS")`.
        target: The bundle's folder. A bundle that is there stays until the new one is whole.
        refit: Train anew on all interactions, with the evaluated settings and epochs. Otherwise keep its weights.
        index: "flat", "ivf", "hnsw", or "auto" to choose by the size of the catalogue.
        depth: The length of stored lists, for a model that exports no scorer.
        dataset: Newer data to train on, in place of the evaluated data. It is read as that was.
        settings: `dataset.*` keys for reading it, as for `--set`.

    Returns:
        What the bundle holds.
    """
    from recsys_plugins.retrieval.portable import portable  # imports torch

    if dataset is None and settings:
        raise UserError("--set says how to read newer data. Name that with --dataset.")
    if dataset is not None and not refit:
        raise UserError("--dataset trains on the newer data, and --no-refit trains nothing. Give one of them.")
    split = run.experiment.split if dataset is None else newer_split(run.experiment, dataset, settings or {})
    with data_folder(Path(target)) as folder:
        live = assemble(run, split, partial(_trained, refit_on=split if refit else None))
        depth = max(depth, live.depth) if live.mixer else depth
        members, recalls = zip(*(portable(m, live.snapshot, index, depth) for m in live.members), strict=True)
        pipeline = replace(live, members=list(members))
        save_pipeline(pipeline, folder)
        manifest = _manifest(pipeline, split, refit, list(map(_member_info, members, saved_members(run)[1], recalls)))
        seal(folder, manifest)
    return manifest


def _trained(run: Run, refit_on: Split | None) -> "TrainedModel":
    from recsys_plugins.workflows.training import refit_on_everything, reopen  # imports torch

    logger.info(f"Refitting {run.model} on all interactions." if refit_on else f"Reading {run.model}.")
    return refit_on_everything(run, refit_on) if refit_on else reopen(run)


def _member_info(member: Member, run: Run, recall: float | None) -> MemberInfo:
    index = member.scorer.items.kind if isinstance(member.scorer, VectorScorer) else None
    capabilities = Capabilities(**member.inputs.model_dump())
    return MemberInfo(
        model=member.name,
        run=run.identity,
        capabilities=capabilities,
        scorer=member.scorer.form,
        index=index,
        recall=recall,
    )


def _manifest(pipeline: Pipeline, split: Split, refit: bool, members: list[MemberInfo]) -> Manifest:
    histories = pipeline.snapshot.histories
    times = histories.times
    return Manifest(
        model=pipeline.name,
        dataset=split.info.dataset,
        exported=datetime.now(UTC).isoformat(timespec="seconds"),
        refit=refit,
        users=len(split.user_ids),
        items=len(split.item_ids),
        members=members,
        interactions=len(histories.items),
        first_event=None if times is None else _time_text(times.min()),
        last_event=None if times is None else _time_text(times.max()),
    )


def _time_text(time: np.generic) -> str:
    return str(time.astype("datetime64[s]") if isinstance(time, np.datetime64) else time)
