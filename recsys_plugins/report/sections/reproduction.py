"""The commands and versions behind the figures."""

from collections.abc import Iterator

from recsys_plugins.hybrid.choice import Choice
from recsys_plugins.report.blocks import Blocks, Commands
from recsys_plugins.report.commands import command
from recsys_plugins.report.study import Study
from recsys_plugins.report.tables import Table
from recsys_plugins.workflows.sweeping import saved_sweeps


def blocks(study: Study) -> Blocks:
    text = (
        f"On the same data, these commands make the experiment {study.experiment.path.name} again. "
        "A tuned model's command holds the settings that its search chose."
    )
    if study.commands.origin is None:
        text += " Where the data came from is not on record: give its file to --dataset."
    yield Commands(text, list(repeating(study)))
    models_by_versions: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for run in study.runs:
        models_by_versions.setdefault(tuple(run.record.versions.items()), []).append(run.model)
    libraries = list(dict.fromkeys(name for run in study.runs for name in run.record.versions))
    rows = [[", ".join(models), *map(dict(own).get, libraries)] for own, models in models_by_versions.items()]
    yield Table("versions", "Versions", ["Models", *libraries], rows)


def repeating(study: Study) -> Iterator[str]:
    """In the order in which they were run, so that a hybrid meets the very runs that it mixed."""
    commands, current = study.commands, {run.path for run in study.runs}
    hybrids = {run.path for run in study.hybrids}
    mixed = {identity for run in study.hybrids for identity in Choice(**run.record.settings).runs.values()}
    for run in study.experiment.runs():
        if run.path in hybrids:
            yield from commands.repeat_hybrid(run, study.tunings)
        elif run.path in current or run.identity in mixed:
            yield commands.repeat_run(run) if run.kind == "model" else f"# {run.model!r} is lists made elsewhere."
    for sweep in saved_sweeps(study.experiment):
        if finished := next((point.run for point in sweep.points if point.run), None):
            yield commands.repeat_sweep(sweep, finished)
    yield command("report", "--to", "report.html")
