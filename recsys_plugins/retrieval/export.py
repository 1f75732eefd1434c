"""Write a recommender as a bundle."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from recsys_plugins.console import logger
from recsys_plugins.core.agreement import lists_agree
from recsys_plugins.core.lists import Lists
from recsys_plugins.data.loading import DatasetSource
from recsys_plugins.data.split import Split
from recsys_plugins.errors import UserError
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.pipeline.filters import Eligible
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.scorers.vectors import VectorScorer
from recsys_plugins.retrieval.admission import require_fit_to_go_live
from recsys_plugins.retrieval.calibration import sample
from recsys_plugins.retrieval.data_checks import time_text
from recsys_plugins.retrieval.manifest import Manifest, MemberInfo, data_folder, write_manifest
from recsys_plugins.retrieval.pipeline_files import load_pipeline, save_pipeline
from recsys_plugins.retrieval.sessions import without_sessions
from recsys_plugins.retrieval.settings import DEFAULT_STORED_DEPTH, IndexChoice
from recsys_plugins.settings import DEFAULT_K
from recsys_plugins.store.experiment import Run
from recsys_plugins.store.hybrid_settings import saved_members
from recsys_plugins.workflows.recommender import Recommender, refit_run
from recsys_plugins.workflows.refreshing import newer_split, reading_settings_of, whole_split

_CHECKED_USERS = 20


def export(
    run: Run | Recommender,
    target: Path | str,
    refit: bool = True,
    index: IndexChoice = "auto",
    depth: int = DEFAULT_STORED_DEPTH,
    *,
    dataset: DatasetSource | None = None,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
) -> Manifest:
    """Write a model or hybrid as a bundle, as `recsys export` does.

    Args:
        run: A saved run, such as `experiment.run("ALS")`, or a `Recommender`, such as `fit` returns. A `Recommender`
            is written with the weights that it has.
        target: The bundle's folder. A bundle that is there stays in use until the new one is complete and has been
            checked. It is then kept for `rollback`.
        refit: Train a saved run again on all interactions, with the evaluated settings and epochs. With False, it
            keeps its evaluated weights.
        index: "flat", "ivf", "hnsw", or "auto" to choose by the size of the catalogue.
        depth: The length of the stored lists, for a model that exports no scorer.
        dataset: Newer data to train a saved run on. It is read in the same way as the evaluated data.
        settings: `dataset.*` keys for reading the newer data, as for `--set`.
        force: Export even if the data or the protocol does not match that of the bundle in `target`.

    Returns:
        A description of what the bundle holds.

    Raises:
        UserError: If the data ends earlier than that of the bundle in `target`, is far smaller, has other ids or
            events, or comes from another dataset or protocol. Without a bundle, it is compared with the evaluated data.
    """
    from recsys_plugins.retrieval.portable import portable  # imports torch

    split, target = run.split, Path(target)
    if dataset is not None:
        if not refit:
            raise UserError("--dataset trains on the newer data, and --no-refit trains nothing. Give one of them.")
        if isinstance(run, Recommender):
            raise UserError("A Recommender is exported as it is. For newer data, call fit, or export a saved run.")
        split = newer_split(run.experiment, dataset, settings or {})
    elif settings:
        raise UserError("--set says how to read newer data. Name that with --dataset.")
    elif refit and isinstance(run, Run):
        split = whole_split(run.experiment)
    if (cut := split.protocol.test_until) is not None:
        logger.warning(f"The evaluated weights and histories end before {cut}. Export a run with a refit for all rows.")
    with data_folder(target) as folder:
        require_fit_to_go_live(target, split, run.split, force)
        live = run if isinstance(run, Recommender) else refit_run(run, split) if refit else Recommender(run)
        depth = max(depth, live.depth) if live.mixer else depth
        members, recalls = zip(*(portable(m, live.snapshot, index, depth) for m in live.members), strict=True)
        pipeline = Pipeline(live.name, live.snapshot, list(members), live.mixer, live.depth, live.available)
        save_pipeline(without_sessions(pipeline) if live.snapshot.sessions else pipeline, folder)
        _require_same_lists(pipeline, load_pipeline(folder))
        identities = [member.identity for member in saved_members(live.run)[1]] if live.run else [None]
        reading = live.reading if live.run is None else reading_settings_of(live.run.experiment, settings or {})
        manifest = _manifest(live, list(map(_member_info, members, identities, recalls)), run.split, reading)
        write_manifest(folder, manifest)
    return manifest


def _require_same_lists(pipeline: Pipeline, loaded: Pipeline) -> None:
    """Raise a UserError unless the `loaded` pipeline gives the same lists as `pipeline`, for users and visitors."""
    snapshot, k = pipeline.snapshot, pipeline.length(DEFAULT_K)
    users = snapshot.query(sample(np.arange(1, snapshot.user_ids.size), _CHECKED_USERS))
    # An exact search for several rows needs no FAISS, which must not be loaded beside torch on macOS.
    visitors = replace(users, users=np.zeros_like(users.users), stored=None)
    for query in [visitors] if snapshot.sessions else [users, visitors]:
        eligible = Eligible(snapshot.hidden(query), exact=True)
        written, read = (version.lists(query, k, eligible, {}) for version in (pipeline, loaded))
        if not lists_agree(Lists(written.items, written.scores), Lists(read.items, read.scores)):
            raise UserError(f"The bundle of {pipeline.name} gives other lists than the model, so it was not kept.")


def _member_info(member: Member, run: str | None, recall: float | None) -> MemberInfo:
    index = member.scorer.items.kind if isinstance(member.scorer, VectorScorer) else None
    return MemberInfo(
        model=member.name,
        run=run,
        capabilities=Capabilities(**member.inputs.model_dump()),
        scorer=member.scorer.form,
        index=index,
        recall=recall,
    )


def _manifest(pipeline: Recommender, members: list[MemberInfo], evaluated: Split, reading: dict[str, Any]) -> Manifest:
    split, histories = pipeline.split, pipeline.snapshot.histories
    times = histories.times
    return Manifest(
        model=pipeline.name,
        dataset=split.info.dataset,
        exported=datetime.now(UTC).isoformat(timespec="seconds"),
        refit=pipeline.trained_on_all_rows,
        users=len(split.user_ids),
        items=len(split.item_ids),
        members=members,
        interactions=len(histories.items),
        first_event=None if times is None else time_text(times.min()),
        last_event=None if times is None else time_text(times.max()),
        evaluated_on=evaluated.info.dataset,
        protocol=split.protocol.model_dump(mode="json"),
        reading=reading,
    )
