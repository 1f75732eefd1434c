"""From a dataset to a bundle, within a budget."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from recsys_plugins.automatic import steps
from recsys_plugins.automatic.budget import Budget
from recsys_plugins.automatic.outcome import AutoResults
from recsys_plugins.automatic.protocol import choose_protocol
from recsys_plugins.automatic.schedule import Schedule, refit_seconds
from recsys_plugins.automatic.worker import Worker
from recsys_plugins.console import logger
from recsys_plugins.data.loading import DEFAULT_DATASET, DatasetSource, load_data
from recsys_plugins.errors import UserError
from recsys_plugins.execution.tasks import Failure
from recsys_plugins.models.candidates import BASELINE, suitable_models
from recsys_plugins.report.commands import command
from recsys_plugins.retrieval.manifest import Manifest, require_room
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run
from recsys_plugins.store.hybrid_settings import saved_members
from recsys_plugins.store.unfinished import clear_unfinished, mark_unfinished
from recsys_plugins.workflows.comparing import compare
from recsys_plugins.workflows.jobs import prepare_experiment, scopes
from recsys_plugins.workflows.running import Results

DEFAULT_MINUTES = 10.0
DEFAULT_BUNDLE = Path("bundle")
MAX_MINUTES = 7 * 24 * 60


def auto(
    dataset: DatasetSource = DEFAULT_DATASET,
    minutes: float = DEFAULT_MINUTES,
    to: Path | str = DEFAULT_BUNDLE,
    protocol: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = DEFAULT_SEED,
    out: Path | str = DEFAULT_OUT,
) -> AutoResults:
    """Run, tune and mix the models that suit a dataset, and export the best, as `recsys auto` does.

    A call that was cut off goes on when it is repeated.

    Args:
        dataset: A known name, a DataFrame, or the path of a table, a folder or a dataset YAML.
        minutes: The budget, export included.
        to: The bundle's folder.
        protocol: A preset's name or a YAML file. By default, the one that is closest to live use.
        settings: The keys of `--set`. A model's setting that is given here is not tuned.
        seed: The models' seed.
        out: The folder in which experiments are saved.

    Returns:
        The runs, the `winner`, and a `summary` in plain words.
    """
    if not 0 < minutes <= MAX_MINUTES:
        raise UserError(f"--minutes must be above 0 and at most {MAX_MINUTES:,}, such as 10 or 0.5.")
    budget, target, settings = Budget(minutes * 60), Path(to), dict(settings or {})
    require_room(target)
    mark_unfinished(out, dataset)
    with closing(Worker(steps.PRELOADED)) as worker:
        experiment, models, reason = _prepare(dataset, protocol, settings, out)
        schedule = Schedule(experiment, models, settings, seed, worker, budget)
        schedule.work()
        clear_unfinished(out)

        runs = schedule.runs()
        comparison = compare(experiment, runs, baseline=BASELINE)
        manifest = _export(comparison.winner.run, target, schedule)
        commands = worker.call(None, steps.commands, experiment.path)
        report = experiment.path / "report.html"
        if failure := worker.call(budget.left_with_grace, steps.report, experiment.path, report):
            logger.info(f"The report was not written: {failure.reason}.")
    shipping = command("export", comparison.winner.name, "--to", target, *["--no-refit"] * (not manifest.refit))
    return AutoResults(
        results=Results(experiment, runs, schedule.problems(for_lack_of_time=False)),
        skipped=schedule.problems(for_lack_of_time=True),
        comparison=comparison,
        protocol_reason=reason,
        bundle=target,
        manifest=manifest,
        report=None if failure else report,
        commands=[] if isinstance(commands, Failure) else [*commands, shipping],
        seconds=budget.elapsed,
        minutes=minutes,
    )


def _prepare(
    dataset: DatasetSource, protocol: str | Path | None, settings: dict[str, Any], out: Path | str
) -> tuple[Experiment, list[str], str]:
    """The experiment, the models that suit it, and the reason for its protocol."""
    by_scope, reason = scopes(settings), f"Protocol {protocol}, as asked."
    data = load_data(dataset, by_scope.get("dataset", {}))
    if protocol is None:
        chosen = choose_protocol(data, by_scope.get("protocol", {}))
        protocol, reason = chosen.name, chosen.reason
        settings = settings | {"protocol.repeats": True} if chosen.repeats else settings
    logger.info(reason)
    experiment = prepare_experiment(dataset, protocol, settings, out, data)
    comparable_times = "timestamp" in data.events and not data.times_are_positions
    return experiment, suitable_models(experiment.split, comparable_times), reason


def _export(winner: Run, target: Path, schedule: Schedule) -> Manifest:
    """Refitted on all rows if that fits the time, and else with the weights that were evaluated."""
    worker, arguments = schedule.worker, (winner.experiment.path, winner.model, target)
    needed, limit = refit_seconds(saved_members(winner)[1]), schedule.budget.left_with_grace - schedule.closing_seconds
    # Stopping a refit costs a new start of the worker, so one that is quicker than that is never stopped.
    quick = needed <= worker.start_seconds
    outcome: Manifest | Failure | None = None
    if quick or needed <= limit:
        outcome = worker.call(None if quick else limit, steps.export_run, *arguments, True)
    if outcome is None or (isinstance(outcome, Failure) and outcome.transient):
        outcome = worker.call(None, steps.export_run, *arguments, False)
    if isinstance(outcome, Failure):
        raise UserError(f"{winner.model} won, but could not be exported: {outcome.reason} The runs are saved.")
    return outcome
