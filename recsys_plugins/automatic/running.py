"""The function `auto`, which goes from a dataset to an exported bundle within a time budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recsys_plugins.automatic import steps
from recsys_plugins.automatic.budget import Budget
from recsys_plugins.automatic.earlier_periods import ExperimentSource
from recsys_plugins.automatic.outcome import AutoResults
from recsys_plugins.automatic.protocol import choose_protocol, graded_events
from recsys_plugins.automatic.schedule import Schedule, refit_seconds
from recsys_plugins.automatic.worker import Worker
from recsys_plugins.console import logger, silenced
from recsys_plugins.data.loading import DEFAULT_DATASET, DatasetSource, load_data
from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.errors import UserError
from recsys_plugins.execution.tasks import Failure
from recsys_plugins.inputs import recording_inputs
from recsys_plugins.models.candidates import suitable_models
from recsys_plugins.report.commands import command
from recsys_plugins.report.conclusions import Conclusions
from recsys_plugins.retrieval.admission import require_fit_to_go_live
from recsys_plugins.retrieval.manifest import Manifest, require_room
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.store.auto_record import AutoRecord
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run
from recsys_plugins.store.hybrid_settings import saved_members
from recsys_plugins.store.unfinished import clear_unfinished, mark_unfinished
from recsys_plugins.workflows.comparing import compare
from recsys_plugins.workflows.jobs import prepare_experiment, scopes
from recsys_plugins.workflows.refreshing import whole_split
from recsys_plugins.workflows.running import Results

DEFAULT_MINUTES = 10.0
DEFAULT_BUNDLE = Path("bundle")
MAX_MINUTES = 7 * 24 * 60


@recording_inputs()
def auto(
    dataset: DatasetSource = DEFAULT_DATASET,
    minutes: float = DEFAULT_MINUTES,
    to: Path | str = DEFAULT_BUNDLE,
    protocol: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = DEFAULT_SEED,
    out: Path | str = DEFAULT_OUT,
    force: bool = False,
) -> AutoResults:
    """Run, tune and mix the models that suit a dataset, and export the best, as `recsys auto` does.

    If a call is interrupted, repeating it resumes from the last finished step.

    Args:
        dataset: The name of a known dataset, a DataFrame, or the path of a table, a folder or a dataset YAML.
        minutes: The time budget, including the export. The call may take up to 1.25 times as long, or more
            if the quick models alone need that.
        to: The folder to which the winner's bundle is written.
        protocol: A preset's name or a YAML file. By default, the protocol closest to live use is chosen for the data.
        settings: Settings with the keys of `--set`, such as `{"ALS.embedding_size": 64}`. A model's setting that is
            given here is not tuned.
        seed: The random seed of the models.
        out: The folder in which experiments are saved.
        force: Replace a bundle in `to` even if its data or protocol does not match, as for `export`.

    Returns:
        An `AutoResults` with every run, the `winner`, the bundle's path, and a `summary` in plain words.

    Raises:
        UserError: If the data or a setting is invalid, if `to` holds other files or a bundle of other data, or if the
            export fails.
    """
    if not 0 < minutes <= MAX_MINUTES:
        raise UserError(f"--minutes must be above 0 and at most {MAX_MINUTES:,}, such as 10 or 0.5.")
    budget, target, settings = Budget(minutes * 60), Path(to), dict(settings or {})
    require_room(target)
    mark_unfinished(out, dataset)
    with Worker(steps.PRELOADED) as worker:
        prepared = prepare(dataset, protocol, settings, out)
        experiment = prepared.experiment
        if not force:  # The export checks this too, but only after the budget has been spent.
            require_fit_to_go_live(target, whole_split(experiment), experiment.split, force)
        if isinstance(planned := worker.attempt(None, steps.plan, prepared.models, settings, seed), Failure):
            raise UserError(planned.reason)
        schedule = Schedule(experiment, prepared.source, planned, worker, budget)
        schedule.run_steps()
        clear_unfinished(out)

        runs = schedule.runs()
        comparison = compare(experiment, runs)
        manifest = _export(comparison.winner.run, target, schedule, force)
        record = _record(prepared, schedule, comparison.winner.run, target, manifest)
        record.save(experiment)
        commands = worker.attempt(None, steps.commands, experiment.path)
        report = experiment.path / "report.html"
        if failure := worker.attempt(budget.left_until_deadline, steps.report, experiment.path, report):
            logger.info(f"The report was not written: {failure.reason}.")
    exporting = command("export", comparison.winner.name, "--to", target, *([] if manifest.refit else ["--no-refit"]))
    return AutoResults(
        results=Results(experiment, runs, record.failed),
        skipped=record.skipped,
        conclusions=Conclusions(comparison, record),
        protocol_reason=record.protocol_reason,
        bundle=target,
        manifest=manifest,
        report=None if failure else report,
        commands=[] if isinstance(commands, Failure) else [*commands, exporting],
        seconds=budget.elapsed,
        minutes=minutes,
    )


@dataclass(frozen=True, eq=False)
class Prepared:
    """An `experiment`, its `source` and the `models` that suit it. The other fields are those of `AutoRecord`."""

    experiment: Experiment
    source: ExperimentSource
    models: list[str]
    protocol_reason: str
    item_column: str | None
    filtered_items: list[str]


def prepare(dataset: DatasetSource, protocol: str | Path | None, settings: dict[str, Any], out: Path | str) -> Prepared:
    """Load the data, choose a protocol unless one is given, and split the data."""
    by_scope, reason = scopes(settings), f"Protocol {protocol}, as asked."
    data = load_data(dataset, by_scope.get("dataset", {}))
    if protocol is None:
        chosen = choose_protocol(data, by_scope.get("protocol", {}))
        protocol, reason = chosen.name, chosen.reason
        settings = settings | {"protocol.repeats": True} if chosen.repeats else settings
    logger.info(reason)
    rules = load_protocol(protocol, by_scope.get("protocol", {}))
    if not rules.splitter.grades_clicks and "anonymous" in data.events and data.events["anonymous"].any():
        with silenced():  # The rows without a user were read only to choose the protocol.
            data = load_data(dataset, by_scope.get("dataset", {}), rules)
    experiment = prepare_experiment(dataset, protocol, settings, out, data)
    if graded := graded_events(experiment.split):
        logger.info(graded)
        reason += f" {graded}"
    comparable_times = "timestamp" in data.events and not data.times_are_positions
    source, models = ExperimentSource(dataset, protocol, settings), suitable_models(experiment.split, comparable_times)
    return Prepared(experiment, source, models, reason, data.item_column, data.filtered_items)


def _record(prepared: Prepared, schedule: Schedule, winner: Run, target: Path, manifest: Manifest) -> AutoRecord:
    skipped = schedule.problems(for_lack_of_time=True)
    return AutoRecord(
        runs=[run.path.name for run in schedule.runs()],
        protocol_reason=prepared.protocol_reason,
        skipped=skipped,
        untried=[model for model in prepared.models if model in skipped],
        failed=schedule.problems(for_lack_of_time=False),
        checks=schedule.checks(),
        winner_checked_as=schedule.checked_as(winner),
        bundle=str(target),
        refit=manifest.refit,
        served=[member.capabilities for member in manifest.members],
        item_column=prepared.item_column,
        filtered_items=prepared.filtered_items,
    )


def _export(winner: Run, target: Path, schedule: Schedule, force: bool) -> Manifest:
    """Export the winner refitted on all rows or, if there is no time for that, with the weights that were evaluated."""
    worker, arguments = schedule.worker, (winner.experiment.path, winner.model, target)
    needed, limit = (
        refit_seconds(saved_members(winner)[1]),
        schedule.budget.left_until_deadline - schedule.finishing_seconds,
    )
    # Stopping a refit means starting a new worker, so a refit that is quicker than that start gets no time limit.
    quick = needed <= worker.preload_seconds
    refit = quick or needed <= limit
    outcome = worker.attempt(None if quick or not refit else limit, steps.export_run, *arguments, refit, force)
    if refit and isinstance(outcome, Failure) and outcome.transient:
        outcome = worker.attempt(None, steps.export_run, *arguments, False, force)
    if isinstance(outcome, Failure):
        raise UserError(f"{winner.model} won, but could not be exported: {outcome.reason} The runs are saved.")
    return outcome
