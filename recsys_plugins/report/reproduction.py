"""Builds the commands that repeat an experiment, and write its report again, in an empty folder."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product, takewhile
from pathlib import Path
from typing import Any

from recsys_plugins.backtesting.results import Backtest
from recsys_plugins.data.splitters.settings import CUTS
from recsys_plugins.errors import UserError
from recsys_plugins.hybrid.tuning import DEFAULT_TRIALS, Tuning, tuning_files
from recsys_plugins.indexing.measurements import IndexBenchmark
from recsys_plugins.models.settings import SearchSpace
from recsys_plugins.pipeline.mixers.shares import Shares
from recsys_plugins.report.commands import cold_start_out, command, differing, out_option, set_options, value_text
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.retrieval.settings import MIN_SIZE
from recsys_plugins.settings import merge, nest, validate
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run
from recsys_plugins.store.hybrid_settings import HybridSettings
from recsys_plugins.store.records import HYBRID
from recsys_plugins.store.trials import SavedSearch
from recsys_plugins.workflows.sweeping import Sweep

# The name of a saved folder or file, and the commands that make it. Names start with their time, so they sort by age.
DatedCommands = tuple[str, list[str]]


def repeating_commands(experiment: Experiment) -> list[str]:
    """Return shell commands that repeat everything in the experiment's report, and then write the report."""
    return Reproduction(ExperimentView(experiment)).all_lines()


class Reproduction:
    """Builds the commands that repeat an experiment and save it into `out`.

    The commands give every changed setting explicitly, because an empty folder has no `configs/` to read them from.
    If `dataset` is another path of the experiment's file, they use that path, so that a report gives only one.

    Attributes:
        runs: The runs that are repeated: each model's current one, and any older ones that a hybrid mixes.
    """

    def __init__(self, view: ExperimentView, out: Path = DEFAULT_OUT, dataset: str = "") -> None:
        self.view, self._saved = view, view.experiment.runs()
        self._data_options = [*view.commands.dataset, *view.commands.protocol, *out_option(out)]
        if Path(dataset).name == Path(view.commands.dataset[1]).name:
            self._data_options[1] = dataset
        # After a study or a backtest, another experiment may be the one that was last run, so this one is named.
        self._where = (
            ["--experiment", out / view.experiment.path.name] if view.studies or view.backtests else out_option(out)
        )
        self._study_of_run = {Path(cell.path).name: study.name for study in view.studies for cell in study.results}
        self._tunings = self._tunings_to_repeat()
        choices = [tuning.choice for tuning in self._tunings.values()] + [_hybrid_settings(run) for run in view.hybrids]
        mixed = {identity for choice in choices for identity in choice.runs.values()}
        current = {run.path for run in view.runs}
        self.runs = [run for run in self._saved if run.path in current or run.identity in mixed]

    def all_lines(self) -> list[str]:
        """Return the commands for the cold-start experiments on the same data, for this one, and for the report."""
        out, dataset = cold_start_out(DEFAULT_OUT), self.view.commands.dataset[1]
        cold = [Reproduction(sibling, out, dataset) for sibling in self.view.cold_start_views]
        lines = [line for reproduction in [*cold, self] for line in reproduction._lines()]
        return [*lines, command("report", "--to", "report.html", *self._where)]

    def unfinished_searches(self) -> list[str]:
        """Return the models of the searches that are not repeated in full, because their best trial has no run."""
        searches = self.view.searches
        return list(dict.fromkeys(s.plan.model for s in searches if self._trials_to_repeat(s)[0] < len(s.trials())))

    def _lines(self) -> Iterator[str]:
        """Yield this experiment's commands in their original order, so that each hybrid mixes the same runs again."""
        for _, lines in sorted(self._dated_commands(), key=lambda step: step[0]):
            yield from lines
        for run in self.view.runs_with("embeddings"):
            if benchmark := IndexBenchmark.load(run):
                sizes = sorted({m.items for m in benchmark.measurements if m.synthetic}) or [MIN_SIZE]
                yield command("bench-index", run.model, "--sizes", ",".join(map(str, sizes)), *self._where)

    def _dated_commands(self) -> Iterator[DatedCommands]:
        """Yield the commands for each study, search, run, hybrid tuning and sweep, in no particular order."""
        view, made = self.view, set(self._study_of_run)
        for backtest in view.backtests:
            yield "", [self._backtest_command(backtest)]
        for study in view.studies:
            names = [run.path.name for run in self._saved if self._study_of_run.get(run.path.name) == study.name]
            yield min(names, default=""), [command("study", f"{study.name}.yaml")]
        for number, search in enumerate(view.searches, start=1):
            trials, winner = self._trials_to_repeat(search)
            name = winner.path.name if winner else ""
            if name not in self._study_of_run and (winner or trials == len(search.trials())):
                yield name, list(self._tune_commands(search, trials, winner, number))
                made.add(name)
        for run in self.runs:
            if run.path.name not in made:
                yield run.path.name, [self._run_command(run)]
        for name, tuning in self._tunings.items():
            yield name, [command("tune-hybrid", *tuning_options(tuning), *self._config_option(name), *self._where)]
        for sweep in view.sweeps:
            yield sweep.path.name, [self._sweep_command(sweep)]

    def _tunings_to_repeat(self) -> dict[str, Tuning]:
        """Return the tunings to repeat, by file name: each method's newest, and those that chose a hybrid run's mix."""
        view = self.view
        named = dict(zip((file.name for file in tuning_files(view.experiment)), view.tunings, strict=False))
        used = {_tuning_behind(run, named) for run in view.hybrids}
        newest = set(map(id, view.newest_tunings.values()))
        return {name: tuning for name, tuning in named.items() if name in used or id(tuning) in newest}

    def _backtest_command(self, backtest: Backtest) -> str:
        options: list[object] = ["--periods", len(backtest.periods), "--seed", backtest.seed]
        options += ["--hybrid", backtest.hybrid] if backtest.hybrid else []
        options += ["--trials", backtest.trials] if backtest.trials else []
        for source, settings in backtest.settings.items():
            options += set_options(source.rpartition(":")[2], differing(settings, _defaults_and_space(source)[0]))
        # The options of this experiment come in pairs, and hold its own cuts. The backtest takes its last period's.
        own_cuts, last = tuple(f"protocol.{key}=" for key in CUTS), backtest.periods[-1]
        pairs = zip(self._data_options[::2], self._data_options[1::2], strict=True)
        options += [word for pair in pairs if not str(pair[1]).startswith(own_cuts) for word in pair]
        options += set_options("protocol", {"test_from": last.start, "test_until": last.until})
        return command("backtest", *backtest.settings, *options)

    def _run_command(self, run: Run) -> str:
        if run.kind == "imported":
            return f"# {run.model!r} is lists made elsewhere. Add them with: recsys import-lists"
        if run.kind == "hybrid":
            return self._hybrid_command(run)
        seeds = [seed_run.record.seed or 0 for seed_run in run.seed_runs()]
        options = ["--seeds", max(seeds) - seeds[0] + 1] if len(seeds) > 1 else []
        return command("run", *model_options(run), *self._data_options, *options)

    def _hybrid_command(self, run: Run) -> str:
        mixer, tuning = _hybrid_settings(run).mixer, _tuning_behind(run, self._tunings)
        if isinstance(mixer, Shares) and (run.model != HYBRID or not tuning):
            return command("run-hybrid", *shares_option(mixer), *self._where)
        if tuning:
            return command("run-hybrid", *self._config_option(tuning), *self._where)
        return f"# {run.model!r} comes from a settings file that was edited by hand: {mixer.describe()!r}"

    def _config_option(self, tuning: str) -> list[str]:
        """Return a `--config` option with a separate file for this tuning, if several would overwrite the default."""
        return ["--config", f"hybrid-{list(self._tunings).index(tuning) + 1}.yaml"] if len(self._tunings) > 1 else []

    def _trials_to_repeat(self, search: SavedSearch) -> tuple[int, Run | None]:
        """Return how many of a search's trials can be repeated, and the tuned run that those gave, if any.

        `recsys tune` ends by testing its best trial. For a search that was stopped, that would add a run which the
        experiment does not have, and which might win. So only as many trials are repeated as lead to a saved run.
        """
        plan, saved = search.plan, search.trials()
        # Trials that ran in parallel may leave gaps, and a missing trial could be better than the saved ones.
        unbroken = [trial for _, trial in takewhile(lambda pair: pair[0] == pair[1].number, enumerate(saved, start=1))]
        tuned = [run for run in reversed(self._saved) if run.record.tuned]
        while unbroken:
            best = min(unbroken, key=plan.loss)
            wanted = (plan.model, plan.seed, merge(plan.settings, nest(best.values)))
            for run in [*tuned, *self.view.runs]:
                if (run.record.model, run.record.seed, run.record.settings) == wanted:
                    return len(unbroken), run if run.record.tuned else None
            unbroken = unbroken[: best.number - 1]
        return 0, None

    def _tune_commands(self, search: SavedSearch, trials: int, winner: Run | None, number: int) -> Iterator[str]:
        """Yield the `recsys tune` command for a search, after the commands that write any files that it needs."""
        plan, files = search.plan, {}
        same_model = (run for run in [winner, *reversed(self._saved)] if run and run.record.model == plan.model)
        source = next((run.record.source for run in same_model if run.record.source), plan.model)
        defaults, declared = _defaults_and_space(source)
        # `--set` fixes a setting, so that it is not searched. A searched setting's start value goes in a file instead.
        searched = {key.partition(".")[0] for key in plan.space}
        changed = differing(plan.settings, defaults)
        fixed = {key: value for key, value in changed.items() if key not in searched}
        if start := differing(changed, fixed):
            files["--config"] = (f"start-{number}.yaml", start)
        if plan.space != {key: values for key, values in declared.items() if key not in fixed}:
            files["--space"] = (f"space-{number}.yaml", plan.model_dump(mode="json")["space"])
        for name, content in files.values():
            yield f"printf %s {shlex.quote(json.dumps(content))} > {name}"
        options = ["--trials", trials, "--metric", plan.metric, "--batch", plan.batch]
        options += [word for option, (name, _) in files.items() for word in (option, name)]
        yield command(
            "tune", source, *options, *self._data_options, "--seed", plan.seed, *set_options(plan.model, fixed)
        )

    def _sweep_command(self, sweep: Sweep) -> str:
        rows = [tuple(map(value_text, point.values.values())) for point in sweep.points]
        columns: list[Sequence[str]] = list(zip(*rows, strict=True))
        distinct: list[Sequence[str]] = [list(dict.fromkeys(column)) for column in columns]
        grid = rows == list(product(*distinct))
        over = zip(sweep.keys, distinct if grid else columns, strict=True)
        options = [word for key, values in over for word in ("--over", f"{key}={','.join(values)}")]
        finished = next(point.run for point in sweep.points if point.run)
        together = [] if grid else ["--together"]
        return command("sweep", *model_options(finished, sweep.keys), *self._data_options, *options, *together)


def model_options(run: Run, left_out: Sequence[str] = ()) -> list[object]:
    """Return the arguments that repeat a run: its model, its seed, and its changed settings except `left_out`."""
    record = run.record
    # Format version 1 derived some defaults from the data by other formulas, so such a run's values are given in full.
    settings = run.resolved_settings() if record.resolved is None else record.settings
    changed = differing(settings, _defaults_and_space(record.source or record.model)[0])
    kept = {key: value for key, value in changed.items() if key not in left_out}
    model = (record.source or record.model).rpartition(":")[2]  # A study's variant is saved under another name.
    return [record.source, "--seed", record.seed, *set_options(model, kept)]


def shares_option(shares: Shares) -> list[str]:
    """Return the `--shares` option of `recsys run-hybrid` that gives this mixer."""
    return ["--shares", ",".join(f"{model}={share}" for model, share in shares.shares.items())]


def tuning_options(tuning: Tuning) -> list[object]:
    """Return the arguments of `recsys tune-hybrid` that repeat a tuning."""
    best = tuning.tried[0].mixer
    options: list[object] = [*tuning.choice.runs, "--method", best.method]
    options += ["--trials", tuning.trials] if tuning.trials not in (None, DEFAULT_TRIALS) else []
    return [*options, "--keep-mix"] if tuning.was_forced else options


def _hybrid_settings(hybrid: Run) -> HybridSettings:
    return HybridSettings(**hybrid.record.settings)


def _tuning_behind(hybrid: Run, tunings: Mapping[str, Tuning]) -> str | None:
    """Return the file name of the last tuning before a hybrid's run that chose its mix, or None if none did."""
    same_mix = [name for name, tuning in tunings.items() if tuning.choice == _hybrid_settings(hybrid)]
    return max((name for name in same_mix if name < hybrid.path.name), default=None)


def _defaults_and_space(source: str) -> tuple[dict[str, Any], SearchSpace]:
    """Return a model class's default settings and search space, ignoring `configs/models/`.

    Both are empty if the class cannot be found.
    """
    from recsys_plugins.models.registry import find_model  # imports torch

    with suppress(UserError):
        spec = find_model(source)
        return validate(spec.schema, {}, spec.name).model_dump(mode="json", by_alias=True), spec.search_space
    return {}, {}
