"""Train one model on one split, and evaluate its lists. Nothing here writes to disk."""

from dataclasses import asdict, dataclass
from time import perf_counter
from typing import Any

from recsys_plugins.bridge.trainer import Trainer
from recsys_plugins.bridge.weights import capture
from recsys_plugins.console import prints_to_stderr
from recsys_plugins.core.lists import Lists
from recsys_plugins.data.split import Split
from recsys_plugins.data.stage import Stage, StageName
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.metrics import DECIMALS, mean_metrics, user_metrics
from recsys_plugins.evaluation.revenue import relative_values
from recsys_plugins.execution.job import Job
from recsys_plugins.models.code import changed_files
from recsys_plugins.models.fitting import ModelConfig
from recsys_plugins.models.trained import TrainedModel
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.settings import validate
from recsys_plugins.store.records import RunOutput, RunRecord
from recsys_plugins.workflows.rating_checks import RatingChecks

# On large data, early stopping validates on a sample of users. The sample is sized so that about `_VALIDATED_PAIRS`
# pairs of a user and an item are scored after each epoch, but it has at least `_MIN_VALIDATED_USERS` users.
_VALIDATED_PAIRS, _MIN_VALIDATED_USERS = 500_000_000, 5_000


@dataclass(frozen=True, eq=False)
class Validated:
    """A model that was trained on the training rows, with its lists and metrics on the validation set."""

    trained: TrainedModel
    trainer: Trainer
    lists: Lists
    metrics: dict[str, float]


def job_config(job: Job) -> ModelConfig:
    """Return the job's class, settings and seed. An outside plugin that was edited after planning is refused."""
    spec = job.spec()
    if changed := changed_files(job.code, spec.code):
        raise UserError(f"{changed} has changed since this command started. Start it again.")
    return ModelConfig(spec.model_class, validate(spec.schema, job.settings, spec.name), job.seed)


@prints_to_stderr()
def train_and_validate(split: Split, job: Job) -> Validated:
    """Train a job on the training rows, with early stopping, and evaluate it on the validation set."""
    stage, protocol = split.stage("valid"), split.protocol
    # User numbers follow a hash of the id, so the first users are a sample, and the same one for every model.
    users = stage.evaluated[: max(_VALIDATED_PAIRS // split.item_ids.size, _MIN_VALIDATED_USERS)]

    def lead_metric(trained: TrainedModel) -> float:
        items = trained.lists(stage, users, protocol.lead_k).items[users]
        by_user = user_metrics(items, stage.targets[users], [protocol.lead_k], relative_values(stage, users))
        return round(float(by_user[protocol.lead_metric].mean()), DECIMALS)

    trained, trainer = job_config(job).fit(split, ("train",), lead_metric)
    return Validated(trained, trainer, *_evaluate(trained, split, "valid"))


@prints_to_stderr()
def train_and_test(split: Split, job: Job) -> RunOutput:
    """Train and validate a job, refit it with the validation rows if the protocol says so, and test it."""
    config = job_config(job)
    started = perf_counter()
    # The validation lists are made before any refit, or hybrids would be tuned on targets that a model has memorised.
    validated = train_and_validate(split, job)
    trained, best_epoch = validated.trained, validated.trainer.best_epoch
    refit = split.protocol.refits(takes_history=trained.capabilities.history)
    parts = ("train", "valid") if refit else ("train",)
    if refit:
        trained, _ = config.fit(split, parts, epochs=best_epoch)
    lists, metrics = _evaluate(trained, split, "test")
    checks = RatingChecks(trained, split)
    record = RunRecord(
        **asdict(job),
        kind="model",
        resolved=_resolved_settings(trained, config),
        valid=validated.metrics,
        test=metrics,
        ratings=checks.report(parts) if checks.apply else None,
        seconds=perf_counter() - started,
        capabilities=trained.capabilities,
        trained_on=parts,
        saw_validation_items=refit or (trained.capabilities.history and split.valid_in_history),
        fallback_users=_count_fallback_users(trained, split.stage("test")) if split.protocol.fallback else 0,
        best_epoch=best_epoch,
        curve=validated.trainer.curve,
        notes=list(dict.fromkeys([*validated.trained.notes, *trained.notes, *checks.notes(metrics)])),
    )
    return RunOutput(record, validated.lists, lists, capture(trained.model, copy=False))


def _resolved_settings(trained: TrainedModel, config: ModelConfig) -> dict[str, Any]:
    """Return the settings as they were used. A model that derives some from the data updates its `settings`."""
    schema, reported = type(config.settings), getattr(trained.model, "settings", None)
    settings = reported if isinstance(reported, schema) else config.settings
    values = settings.model_dump(by_alias=True, include=set(schema.model_fields), warnings=False)
    return validate(schema, values, config.model_class.__name__).model_dump(mode="json", by_alias=True)


def _count_fallback_users(trained: TrainedModel, stage: Stage) -> int:
    """Count the evaluated users whom the model cannot serve, and who therefore get popular items."""
    everyone = stage.query(trained.dataset.users.codes)
    sources = trained.capabilities.user_sources(everyone, trained.dataset.histories.lengths[everyone.users] > 0)
    return stage.count_users(stage.evaluated[sources[stage.evaluated] == Source.POPULARITY])


def _evaluate(trained: TrainedModel, split: Split, name: StageName) -> tuple[Lists, dict[str, float]]:
    stage = split.stage(name)
    lists = trained.lists(stage, stage.users, split.protocol.list_depth)
    checks = RatingChecks(trained, split)
    rating_metrics = checks.metrics(name) if checks.apply else {}
    return lists, mean_metrics(lists, stage, split.protocol.topk) | rating_metrics
