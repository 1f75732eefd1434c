"""The report's sections on learning curves, on `recsys sweep` and on `recsys tune`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from plotly.graph_objects import Figure

from recsys_plugins.report.blocks import Blocks, Chart, Commands
from recsys_plugins.report.charts import GREY, MAIN, add_line, error_bars, integer_ticks, new_figure, plain
from recsys_plugins.report.tables import INTERVAL, metric_label, setting_text, settings_text, sweep_table, trials_table
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.store.experiment import Run
from recsys_plugins.store.trials import Plan, Trial
from recsys_plugins.workflows.sweeping import Sweep

# The hint suggests tuning one of these cheap models. No other section suggests them, so no hint replaces another's run.
_MODELS_TO_TUNE = ("CosineCF", "EASE", "BPR")


def curves(view: ExperimentView) -> Blocks:
    if not (runs := [run for run in view.runs if run.record.curve]):
        yield Commands("No model here trains in epochs. To add one:", view.commands_to_add("TwoTower"))
        return
    figure = _curve_figure(view, runs, "valid", f"Validation {view.metric_label}")
    yield Chart("Validation by epoch", figure, "A large dot marks the epoch that was kept.")
    note = "Each model has a different loss function, so compare only the shapes of the curves."
    yield Chart("Loss by epoch", _curve_figure(view, runs, "loss", "Training loss"), note)


def sweeps(view: ExperimentView) -> Blocks:
    if not view.sweeps:
        line = view.commands.training("sweep", "ALS", "--over", "embedding_size=16,32,64")
        yield Commands("No setting has been swept. For example:", [line])
    titles = _unique([(f"{sweep.model} by {', '.join(sweep.keys)}", _sweep_facts(sweep)) for sweep in view.sweeps])
    for title, sweep in zip(titles, view.sweeps, strict=True):
        note = " ".join(f"{point.label} failed." for point in sweep.points if point.error)
        yield Chart(title, _sweep_figure(view, sweep), note, wide=True)
        yield replace(sweep_table(sweep), title=f"{title}: {view.metric_label}")


def searches(view: ExperimentView) -> Blocks:
    if not view.searches:
        model = [*view.missing_models(*_MODELS_TO_TUNE), *_MODELS_TO_TUNE][0]
        yield Commands("No model has been tuned. For example:", [view.commands.training("tune", model)])
    titles = _unique([(f"{s.plan.model}, trial by trial", _search_facts(s.plan)) for s in view.searches])
    for title, search in zip(titles, view.searches, strict=True):
        trials = search.trials()
        yield Chart(title, _search_figure(search.plan, trials), "Trial 1 has the default settings.", wide=True)
        yield trials_table(search.plan, trials)


def _unique(titles: list[tuple[str, dict[str, Any]]]) -> Iterator[str]:
    """Yield chart titles, extended so that no two are equal.

    Each title is given with facts about its chart, such as the settings. Equal titles get the facts in which they
    differ, and a number if they are still equal.
    """
    longer = []
    for title, facts in titles:
        rivals = [other_facts for other_title, other_facts in titles if other_title == title]
        differing = {key: value for key, value in facts.items() if any(rival.get(key) != value for rival in rivals)}
        longer.append(f"{title} ({settings_text(differing)})" if differing else title)
    for place, title in enumerate(longer):
        yield title if longer.count(title) == 1 else f"{title}, number {longer[: place + 1].count(title)}"


def _sweep_facts(sweep: Sweep) -> dict[str, Any]:
    """Return the settings that can tell a sweep from another one of the same model."""
    record = next(point.run.record for point in sweep.points if point.run)
    swept = {
        key: "/".join(dict.fromkeys(setting_text(point.values[key]) for point in sweep.points)) for key in sweep.keys
    }
    return record.settings | swept | {"seed": record.seed}


def _search_facts(plan: Plan) -> dict[str, Any]:
    """Return the settings that can tell a search from another one of the same model."""
    return plan.settings | {"searched": "/".join(plan.space), "metric": plan.metric, "seed": plan.seed}


def _curve_figure(view: ExperimentView, runs: list[Run], key: str, axis: str) -> Figure:
    """Return a line for each run over its epochs. `key` is "valid" for the validation metric, or "loss"."""
    figure = new_figure("Epoch", axis).update_layout(showlegend=True)
    for run in runs:
        points = [(point["epoch"], point[key]) for point in run.record.curve if key in point]
        sizes = [13 if epoch == run.record.best_epoch else 4 for epoch, _ in points]
        add_line(figure, run.model, points, view.colours[run.model], marker_size=sizes)
    return figure.update_xaxes(integer_ticks(max(len(run.record.curve) for run in runs)))


def _sweep_figure(view: ExperimentView, sweep: Sweep) -> Figure:
    points = [(point, point.run.record, point.ci) for point in sweep.points if point.run and point.ci]
    labels = [plain(", ".join(map(setting_text, point.values.values()))) for point, _, _ in points]
    valid, test = ([getattr(record, part)[view.metric] for _, record, _ in points] for part in ("valid", "test"))
    figure = new_figure(", ".join(sweep.keys), view.metric_label).update_xaxes(type="category")
    add_line(figure, "Validation", zip(labels, valid, strict=True), MAIN)
    bars = error_bars(test, [ci for _, _, ci in points])
    return figure.add_scatter(name=f"Test, {INTERVAL}", x=labels, y=test, error_y=bars, mode="markers", line_color=GREY)


def _search_figure(plan: Plan, trials: list[Trial]) -> Figure:
    """Return a figure with each trial's validation metric as a dot, and the best so far as a line."""
    done = [trial for trial in trials if trial.error is None]
    numbers = [trial.number for trial in done]
    leaders = accumulate(done, partial(min, key=plan.loss))
    figure = new_figure("Trial", f"Validation {metric_label(plan.metric)}").update_xaxes(integer_ticks(len(trials)))
    figure.add_scatter(
        name="Trial",
        x=numbers,
        y=[trial.valid[plan.metric] for trial in done],
        text=[plain(settings_text(trial.values)) for trial in done],
        mode="markers",
        marker={"size": 9, "color": GREY},
    )
    best = [trial.valid[plan.metric] for trial in leaders]
    line = {"shape": "hv", "color": MAIN}
    return figure.add_scatter(name="Best so far", x=numbers, y=best, mode="lines", line=line, hoverinfo="skip")
