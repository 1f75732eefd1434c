"""The commands that make an experiment's report again in an empty folder."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from recsys_plugins.errors import UserError
from recsys_plugins.hybrid.tuning import DEFAULT_TRIALS, Tuning, tuning_files
from recsys_plugins.indexing.measurements import IndexBenchmark
from recsys_plugins.models.settings import SearchSpace
from recsys_plugins.pipeline.mixers.shares import Shares
from recsys_plugins.report.commands import (
    changes,
    cold_start_out,
    command,
    out_option,
    set_options,
    shares_option,
    value_text,
)
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.retrieval.settings import MIN_SIZE
from recsys_plugins.settings import merge, nest, validate
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run
from recsys_plugins.store.hybrid_settings import HybridSettings
from recsys_plugins.store.records import HYBRID
from recsys_plugins.store.trials import SavedSearch
from recsys_plugins.workflows.sweeping import Sweep

# The name of a run's folder or of a tuning's file, which starts with its time, and the commands that make it.
Step = tuple[str, list[str]]


def repeating_commands(experiment: Experiment) -> list[str]:
    """Shell lines that repeat all that the experiment's report shows, and then write the report."""
    return Reproduction(ExperimentView(experiment)).all_lines()


class Reproduction:
    """Commands that save into `out`. They spell out every setting, since an empty folder has no `configs/`."""

    def __init__(self, view: ExperimentView, out: Path = DEFAULT_OUT) -> None:
        self.view, self._saved = view, view.experiment.runs()
        self._data = [*view.commands.dataset, *view.commands.protocol, *out_option(out)]
        # After a study, the experiment last run may be that of another of its datasets.
        self._place = ["--experiment", out / view.experiment.path.name] if view.studies else out_option(out)
        self._studied = {Path(cell.path).name: study.name for study in view.studies for cell in study.results}
        self._tunings = self._shown_tunings()
        choices = [own.choice for own in self._tunings.values()] + [_choice(run) for run in view.hybrids]
        mixed = {identity for choice in choices for identity in choice.runs.values()}
        current = {run.path for run in view.runs}
        self.runs = [run for run in self._saved if run.path in current or run.identity in mixed]

    def all_lines(self) -> list[str]:
        cold = [Reproduction(sibling, cold_start_out(DEFAULT_OUT)) for sibling in self.view.cold_start_views]
        lines = [line for own in [*cold, self] for line in own._lines()]
        return [*lines, command("report", "--to", "report.html", *self._place)]

    def _lines(self) -> Iterator[str]:
        """In the order in which things were done, so that a hybrid meets the very runs that it mixed."""
        for _, lines in sorted(self._steps(), key=lambda step: step[0]):
            yield from lines
        for run in self.view.runs_with("embeddings"):
            if benchmark := IndexBenchmark.load(run):
                sizes = sorted({own.items for own in benchmark.measurements if own.synthetic}) or [MIN_SIZE]
                yield command("bench-index", run.model, "--sizes", ",".join(map(str, sizes)), *self._place)

    def _steps(self) -> Iterator[Step]:
        view, made = self.view, set(self._studied)
        for study in view.studies:
            first = min(
                (run.path.name for run in self._saved if self._studied.get(run.path.name) == study.name), default=""
            )
            yield first, [command("study", f"{study.name}.yaml")]
        for number, search in enumerate(view.searches, start=1):
            winner = self._winner(search)
            name = winner.path.name if winner else ""
            if name not in self._studied:
                yield name, list(self._tune(search, winner, number))
                made.add(name)
        for run in self.runs:
            if run.path.name not in made:
                yield run.path.name, [self._run(run)]
        for name, tuning in self._tunings.items():
            yield name, [self._tune_hybrid(name, tuning)]
        for sweep in view.sweeps:
            yield sweep.path.name, [self._sweep(sweep)]

    def _shown_tunings(self) -> dict[str, Tuning]:
        """By file name: each method's newest, and the last before each hybrid's run that chose its mix."""
        view = self.view
        named = dict(zip((file.name for file in tuning_files(view.experiment)), view.tunings, strict=False))
        used = {_tuning_behind(run, named) for run in view.hybrids}
        newest = set(map(id, view.newest_tunings.values()))
        return {name: tuning for name, tuning in named.items() if name in used or id(tuning) in newest}

    def _run(self, run: Run) -> str:
        if run.kind == "imported":
            return f"# {run.model!r} is lists made elsewhere. Add them with: recsys import-lists"
        if run.kind == "hybrid":
            return self._run_hybrid(run)
        seeds = [own.record.seed or 0 for own in run.seed_runs()]
        return command("run", *self._job(run), *["--seeds", max(seeds) - seeds[0] + 1] * (len(seeds) > 1))

    def _run_hybrid(self, run: Run) -> str:
        mixer, tuning = _choice(run).mixer, _tuning_behind(run, self._tunings)
        if isinstance(mixer, Shares) and (run.model != HYBRID or not tuning):
            return command("run-hybrid", *shares_option(mixer), *self._place)
        if tuning:
            return command("run-hybrid", *self._config(tuning), *self._place)
        return f"# {run.model!r} comes from a settings file that was edited by hand: {mixer.describe()!r}"

    def _tune_hybrid(self, name: str, tuning: Tuning) -> str:
        return command("tune-hybrid", *tuning_options(tuning), *self._config(name), *self._place)

    def _config(self, tuning: str) -> list[str]:
        """Several tunings would overwrite one another in the default file."""
        return ["--config", f"hybrid-{list(self._tunings).index(tuning) + 1}.yaml"] * (len(self._tunings) > 1)

    def _winner(self, search: SavedSearch) -> Run | None:
        """The newest run of the search's best settings. There is none if the search was cut short."""
        plan = search.plan
        wanted = (plan.model, plan.seed, merge(plan.settings, nest(min(search.trials(), key=plan.loss).values)))
        tuned = (run for run in reversed(self._saved) if run.record.tuned)
        return next((run for run in tuned if (run.record.model, run.record.seed, run.record.settings) == wanted), None)

    def _tune(self, search: SavedSearch, winner: Run | None, number: int) -> Iterator[str]:
        plan, files = search.plan, {}
        namesakes = (run for run in [winner, *reversed(self._saved)] if run and run.record.model == plan.model)
        source = next((run.record.source for run in namesakes if run.record.source), plan.model)
        defaults, declared = _defaults_and_space(source)
        # `--set` takes a setting out of the search. One that is searched from another start has to be in a file.
        searched = {key.partition(".")[0] for key in plan.space}
        changed = changes(plan.settings, defaults)
        fixed = {key: value for key, value in changed.items() if key not in searched}
        if start := changes(changed, fixed):
            files["--config"] = (f"start-{number}.yaml", start)
        if plan.space != {key: values for key, values in declared.items() if key not in fixed}:
            files["--space"] = (f"space-{number}.yaml", plan.model_dump(mode="json")["space"])
        for name, content in files.values():
            yield f"printf %s {shlex.quote(json.dumps(content))} > {name}"
        options = ["--trials", len(search.trials()), "--metric", plan.metric, "--batch", plan.batch]
        options += [word for option, (name, _) in files.items() for word in (option, name)]
        yield command("tune", source, *options, *self._data, "--seed", plan.seed, *set_options(plan.model, fixed))

    def _sweep(self, sweep: Sweep) -> str:
        rows = [tuple(map(value_text, point.values.values())) for point in sweep.points]
        columns: list[Sequence[str]] = list(zip(*rows, strict=True))
        distinct: list[Sequence[str]] = [list(dict.fromkeys(column)) for column in columns]
        grid = rows == list(product(*distinct))
        over = zip(sweep.keys, distinct if grid else columns, strict=True)
        options = [word for key, values in over for word in ("--over", f"{key}={','.join(values)}")]
        finished = next(point.run for point in sweep.points if point.run)
        return command("sweep", *self._job(finished, sweep.keys), *options, *["--together"] * (not grid))

    def _job(self, run: Run, swept: Sequence[str] = ()) -> list[object]:
        return [*model_options(run, swept), *self._data]


def model_options(run: Run, left_out: Sequence[str] = ()) -> list[object]:
    """The model, its seed, and each setting that differs from its class's default."""
    record = run.record
    # A run of format version 1 followed the data by other formulas, so its values are spelt out.
    settings = run.resolved_settings() if record.resolved is None else record.settings
    changed = changes(settings, _defaults_and_space(record.source or record.model)[0])
    kept = {key: value for key, value in changed.items() if key not in left_out}
    return [record.source, "--seed", record.seed, *set_options(record.model, kept)]


def tuning_options(tuning: Tuning) -> list[object]:
    """The arguments of `recsys tune-hybrid` that gave this tuning."""
    best = tuning.tried[0].mixer
    options: list[object] = [*tuning.choice.runs, "--method", best.method]
    options += ["--trials", tuning.trials] if tuning.trials not in (None, DEFAULT_TRIALS) else []
    return options + ["--keep-mix"] * (
        not tuning.mix_gains and tuning.choice.mixer == best and tuning.difference.mean > 0
    )


def _choice(hybrid: Run) -> HybridSettings:
    return HybridSettings(**hybrid.record.settings)


def _tuning_behind(hybrid: Run, tunings: Mapping[str, Tuning]) -> str | None:
    choice = _choice(hybrid)
    return max(
        (name for name, own in tunings.items() if name < hybrid.path.name and own.choice == choice), default=None
    )


def _defaults_and_space(source: str) -> tuple[dict[str, Any], SearchSpace]:
    """The class's own, whatever `configs/models/` holds. Both are empty if the class cannot be found."""
    from recsys_plugins.models.registry import find_model  # imports torch

    with suppress(UserError):
        spec = find_model(source)
        return validate(spec.schema, {}, spec.name).model_dump(mode="json", by_alias=True), spec.search_space
    return {}, {}
