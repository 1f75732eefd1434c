"""Learning curves, sweeps and searches."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from plotly.graph_objects import Figure

from recsys_plugins.report.blocks import Blocks, Chart, Commands
from recsys_plugins.report.charts import GREY, MAIN, error_bars, new_figure, plain, whole_numbers
from recsys_plugins.report.tables import INTERVAL, metric_label, sweep_table, trials_table
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.store.experiment import Run
from recsys_plugins.store.trials import Plan, Trial
from recsys_plugins.workflows.jobs import describe_values
from recsys_plugins.workflows.sweeping import Sweep

# Cheap models that no other section's command runs, so that neither command replaces the other's run.
_MODELS_TO_TUNE = ("CosineCF", "EASE", "BPR")


def curves(view: ExperimentView) -> Blocks:
    if not (runs := [run for run in view.runs if run.record.curve]):
        yield Commands("No model here trains in epochs. To add one:", view.adding("TwoTower"))
        return
    figure = _curves(view, runs, "valid", f"Validation {view.metric_label}")
    yield Chart("Validation by epoch", figure, "A large dot marks the epoch that was kept.")
    yield Chart("Loss by epoch", _curves(view, runs, "loss", "Training loss"), "Each model has a loss of its own.")


def sweeps(view: ExperimentView) -> Blocks:
    if not view.sweeps:
        line = view.commands.training("sweep", "ALS", "--over", "embedding_size=16,32,64")
        yield Commands("No setting has been swept. For example:", [line])
    titles = _distinct([(f"{sweep.model} by {', '.join(sweep.keys)}", _sweep_facts(sweep)) for sweep in view.sweeps])
    for title, sweep in zip(titles, view.sweeps, strict=True):
        note = " ".join(f"{point.label} failed." for point in sweep.points if point.error)
        yield Chart(title, _sweep(view, sweep), note, wide=True)
        yield replace(sweep_table(sweep), title=f"{title}: {view.metric_label}")


def searches(view: ExperimentView) -> Blocks:
    if not view.searches:
        model = [*view.absent(*_MODELS_TO_TUNE), *_MODELS_TO_TUNE][0]
        yield Commands("No model has been tuned. For example:", [view.commands.training("tune", model)])
    titles = _distinct([(f"{own.plan.model}, trial by trial", _search_facts(own.plan)) for own in view.searches])
    for title, search in zip(titles, view.searches, strict=True):
        trials = search.trials()
        yield Chart(title, _search(search.plan, trials), "Trial 1 has the defaults.", wide=True)
        yield trials_table(search.plan, trials)


def _distinct(titles: list[tuple[str, dict[str, Any]]]) -> Iterator[str]:
    """Each title comes with facts. Titles that are alike get the facts that differ between them, or else a number."""
    longer = []
    for title, facts in titles:
        rivals = [own for other, own in titles if other == title]
        differing = {key: value for key, value in facts.items() if any(own.get(key) != value for own in rivals)}
        longer.append(f"{title} ({describe_values(differing)})" if differing else title)
    for place, title in enumerate(longer):
        yield title if longer.count(title) == 1 else f"{title}, number {longer[: place + 1].count(title)}"


def _sweep_facts(sweep: Sweep) -> dict[str, Any]:
    record = next(point.run.record for point in sweep.points if point.run)
    swept = {key: "/".join(dict.fromkeys(str(point.values[key]) for point in sweep.points)) for key in sweep.keys}
    return record.settings | swept | {"seed": record.seed}


def _search_facts(plan: Plan) -> dict[str, Any]:
    return plan.settings | {"searched": "/".join(plan.space), "metric": plan.metric, "seed": plan.seed}


def _curves(view: ExperimentView, runs: list[Run], key: str, axis: str) -> Figure:
    figure = new_figure("Epoch", axis).update_layout(showlegend=True)
    for run in runs:
        points = [point for point in run.record.curve if key in point]
        figure.add_scatter(
            name=plain(run.model),
            x=[point["epoch"] for point in points],
            y=[point[key] for point in points],
            mode="lines+markers",
            line_color=view.colours[run.model],
            marker_size=[13 if point["epoch"] == run.record.best_epoch else 4 for point in points],
        )
    return figure.update_xaxes(whole_numbers(max(len(run.record.curve) for run in runs)))


def _sweep(view: ExperimentView, sweep: Sweep) -> Figure:
    points = [(point, point.run.record, point.ci) for point in sweep.points if point.run and point.ci]
    labels = [plain(", ".join(map(str, point.values.values()))) for point, _, _ in points]
    valid, test = ([getattr(record, part)[view.metric] for _, record, _ in points] for part in ("valid", "test"))
    figure = new_figure(", ".join(sweep.keys), view.metric_label).update_xaxes(type="category")
    figure.add_scatter(name="Validation", x=labels, y=valid, mode="lines+markers", line_color=MAIN)
    bars = error_bars(test, [ci for _, _, ci in points])
    return figure.add_scatter(name=f"Test, {INTERVAL}", x=labels, y=test, error_y=bars, mode="markers", line_color=GREY)


def _search(plan: Plan, trials: list[Trial]) -> Figure:
    done = [trial for trial in trials if trial.error is None]
    numbers = [trial.number for trial in done]
    leaders = accumulate(done, partial(min, key=plan.loss))
    figure = new_figure("Trial", f"Validation {metric_label(plan.metric)}").update_xaxes(whole_numbers(len(trials)))
    figure.add_scatter(
        name="Trial",
        x=numbers,
        y=[trial.valid[plan.metric] for trial in done],
        text=[plain(describe_values(trial.values)) for trial in done],
        mode="markers",
        marker={"size": 9, "color": GREY},
    )
    best = [trial.valid[plan.metric] for trial in leaders]
    line = {"shape": "hv", "color": MAIN}
    return figure.add_scatter(name="Best so far", x=numbers, y=best, mode="lines", line=line, hoverinfo="skip")
