"""One model on one split, from settings to graded lists. Nothing here writes to disk."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from recsys_plugins.bridge.trainer import Trainer
from recsys_plugins.bridge.weights import capture
from recsys_plugins.console import logger
from recsys_plugins.core.lists import Lists
from recsys_plugins.data.split import PARTS, Split, Stage, StageName
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.metrics import DECIMALS, find_hits, mean_metrics, user_metrics
from recsys_plugins.execution.job import Job
from recsys_plugins.models.fitting import Recipe
from recsys_plugins.models.registry import ModelSpec, find_model
from recsys_plugins.models.trained import TrainedModel
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.settings import validate
from recsys_plugins.store.experiment import Run
from recsys_plugins.store.records import RunOutput, RunRecord, library_versions
from recsys_plugins.workflows.rating_checks import RatingChecks
from recsys_plugins.workflows.saved_code import changed_files, changed_model, require_saved_lists

# Early stopping scores this many user-item pairs after an epoch, but at least this many users.
_VALIDATED_CELLS, _VALIDATED_USERS = 500_000_000, 5_000
_USERS_AT_ONCE = 10_000


@dataclass(frozen=True, eq=False)
class Validated:
    """A model that has been trained on the training rows and has not met test."""

    scorer: TrainedModel
    trainer: Trainer
    lists: Lists
    metrics: dict[str, float]


def train_and_validate(split: Split, job: Job) -> Validated:
    stage, protocol = split.stage("valid"), split.protocol
    # User numbers follow a hash of the id, so the first users are a sample, and the same one for every model.
    users = stage.evaluated[: max(_VALIDATED_CELLS // split.item_ids.size, _VALIDATED_USERS)]

    def lead_metric(scorer: TrainedModel) -> float:
        items = scorer.lists(stage, users, protocol.lead_k).items[users]
        by_user = user_metrics(*find_hits(items, stage.targets[users], protocol.lead_k))[protocol.lead_metric]
        return round(float(by_user.mean()), DECIMALS)

    with _prints_to_stderr():
        scorer, trainer = _planned_recipe(job).fit(split, ("train",), lead_metric)
        return Validated(scorer, trainer, *_evaluate(scorer, split, "valid"))


def train_and_test(split: Split, job: Job) -> RunOutput:
    recipe = _planned_recipe(job)
    started = perf_counter()
    # Validation comes before any refit, or hybrids would be tuned on memorised targets.
    validated = train_and_validate(split, job)
    scorer, best_epoch = validated.scorer, validated.trainer.best_epoch
    refit = split.protocol.refits(takes_history=scorer.capabilities.history)
    parts = ("train", "valid") if refit else ("train",)
    with _prints_to_stderr():
        if refit:
            scorer, _ = recipe.fit(split, parts, epochs=best_epoch)
        lists, metrics = _evaluate(scorer, split, "test")
        checks = RatingChecks(scorer, split)
        report = checks.report(parts) if scorer.capabilities.ratings else None

    record = RunRecord(
        model=job.model,
        kind="model",
        source=job.source,
        code=job.code,
        implementation=job.implementation,
        settings=job.settings,
        resolved=_resolved_settings(scorer, recipe),
        seed=job.seed,
        valid=validated.metrics,
        test=metrics,
        seconds=perf_counter() - started,
        capabilities=scorer.capabilities,
        trained_on=parts,
        saw_validation_items=refit or (scorer.capabilities.history and split.valid_in_history),
        fallback_users=_fallback_users(scorer, split.stage("test")),
        best_epoch=best_epoch,
        curve=validated.trainer.curve,
        ratings=report,
        notes=[*_fit_notes(validated.scorer, scorer), *checks.notes(metrics)],
        versions=library_versions(),
    )
    return RunOutput(record, validated.lists, lists, capture(scorer.model, copy=False))


def reopen(run: Run) -> TrainedModel:
    """A saved model, as it was at test. An outside plugin that has changed since is refused."""
    parts, split = run.record.trained_on, run.split
    with _prints_to_stderr():
        trained = _saved_recipe(run, parts).reopen(split, parts, run.weights())
        trained.keep_to(run.record.capabilities)
        if _saved_spec(run).code:
            require_saved_lists(run, lambda users: trained.lists(split.stage("test"), users, split.protocol.list_depth))
    return trained


def refit_on_everything(run: Run, split: Split | None = None) -> TrainedModel:
    """A saved model trained anew on all rows of `split` or its own, for the epochs that validation chose."""
    if _saved_spec(run).code:
        reopen(run)  # for its check of the saved lists
    with _prints_to_stderr():
        scorer, _ = _saved_recipe(run, PARTS).fit(split or run.split, PARTS, epochs=run.record.best_epoch)
    for note in _fit_notes(scorer):
        logger.info(f"{run.model}: {note}")
    return scorer


def _resolved_settings(scorer: TrainedModel, recipe: Recipe) -> dict[str, Any]:
    """A model that completes its settings from the data reports the outcome as its `settings`."""
    schema, reported = type(recipe.settings), getattr(scorer.model, "settings", None)
    settings = reported if isinstance(reported, schema) else recipe.settings
    values = settings.model_dump(by_alias=True, include=set(schema.model_fields), warnings=False)
    return validate(schema, values, recipe.model_class.__name__).model_dump(mode="json", by_alias=True)


def _fallback_users(scorer: TrainedModel, stage: Stage) -> int:
    """Counted in blocks, since a query holds a copy of its users' histories."""
    blocks = np.array_split(stage.evaluated, len(stage.evaluated) // _USERS_AT_ONCE + 1)
    return sum(int(np.sum(scorer.sources(scorer.stage_query(stage, own)) == Source.POPULARITY)) for own in blocks)


def _fit_notes(*scorers: TrainedModel) -> list[str]:
    """What models say about their own fits, such as that one has not converged."""
    return list(dict.fromkeys(note for scorer in scorers for note in getattr(scorer.model, "notes", [])))


def _evaluate(scorer: TrainedModel, split: Split, name: StageName) -> tuple[Lists, dict[str, float]]:
    stage = split.stage(name)
    lists = scorer.lists(stage, stage.users, split.protocol.list_depth)
    rating_metrics = RatingChecks(scorer, split).metrics(name) if scorer.capabilities.ratings else {}
    return lists, mean_metrics(lists, stage, split.protocol.topk) | rating_metrics


def _planned_recipe(job: Job) -> Recipe:
    spec = find_model(job.source)
    if spec.code and job.code is not None and (changed := changed_files(job.code, spec.code.digests)):
        raise UserError(f"{changed} has changed since this command started. Start it again.")
    return Recipe(spec.model_class, validate(spec.schema, job.settings, spec.name), job.seed)


def _saved_spec(run: Run) -> ModelSpec:
    if run.record.source is None:
        raise UserError(f"{run.model} has saved lists, but no model of its own.")
    spec, saved = find_model(run.record.source), run.record.code
    if spec.code and saved is not None and (changed := changed_files(saved, spec.code.digests)):
        raise changed_model(run, f"{changed} has changed since then")
    return spec


def _saved_recipe(run: Run, parts: tuple[str, ...]) -> Recipe:
    spec, settings = _saved_spec(run), run.resolved_settings(parts)
    return Recipe(spec.model_class, validate(spec.schema, settings, spec.name), run.record.seed or 0)


@contextmanager
def _prints_to_stderr() -> Iterator[None]:
    """Some models print, which would spoil `--json`."""
    with redirect_stdout(sys.stderr):
        yield
