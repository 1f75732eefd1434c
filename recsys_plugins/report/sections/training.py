"""Learning curves, sweeps and searches."""

from functools import partial
from itertools import accumulate

from plotly.graph_objects import Figure

from recsys_plugins.report.blocks import Blocks, Chart, Commands
from recsys_plugins.report.charts import GREY, MAIN, error_bars, new_figure, plain, whole_numbers
from recsys_plugins.report.study import Study
from recsys_plugins.report.tables import INTERVAL, metric_label, sweep_table, trials_table
from recsys_plugins.store.experiment import Run
from recsys_plugins.store.trials import Plan, Trial, saved_searches
from recsys_plugins.workflows.jobs import describe_values
from recsys_plugins.workflows.sweeping import Sweep, saved_sweeps


def curves(study: Study) -> Blocks:
    if not (runs := [run for run in study.runs if run.record.curve]):
        yield Commands("No model here trains in epochs. To add one:", [study.commands.training("run", "TwoTower")])
        return
    figure = _curves(study, runs, "valid", f"Validation {study.metric_label}")
    yield Chart("Validation by epoch", figure, "A large dot marks the epoch that was kept.")
    yield Chart("Loss by epoch", _curves(study, runs, "loss", "Training loss"), "Each model has a loss of its own.")


def sweeps(study: Study) -> Blocks:
    finished = [sweep for sweep in saved_sweeps(study.experiment) if any(point.run for point in sweep.points)]
    if not finished:
        line = study.commands.training("sweep", "ALS", "--over", "embedding_size=16,32,64")
        yield Commands("No setting has been swept. For example:", [line])
    for sweep in finished:
        note = " ".join(f"{point.label} failed." for point in sweep.points if point.error)
        yield Chart(f"{sweep.model} by {', '.join(sweep.keys)}", _sweep(study, sweep), note, wide=True)
        yield sweep_table(sweep)


def searches(study: Study) -> Blocks:
    tried = [(history.plan, history.trials()) for history in saved_searches(study.experiment)]
    tried = [(plan, trials) for plan, trials in tried if any(trial.error is None for trial in trials)]
    if not tried:
        yield Commands("No model has been tuned. For example:", [study.commands.training("tune", "ALS")])
    for plan, trials in tried:
        yield Chart(f"{plan.model}, trial by trial", _search(plan, trials), "Trial 1 has the defaults.", wide=True)
        yield trials_table(plan, trials)


def _curves(study: Study, runs: list[Run], key: str, axis: str) -> Figure:
    figure = new_figure("Epoch", axis).update_layout(showlegend=True)
    for run in runs:
        points = [point for point in run.record.curve if key in point]
        figure.add_scatter(
            name=plain(run.model),
            x=[point["epoch"] for point in points],
            y=[point[key] for point in points],
            mode="lines+markers",
            line_color=study.colours[run.model],
            marker_size=[13 if point["epoch"] == run.record.best_epoch else 4 for point in points],
        )
    return figure.update_xaxes(whole_numbers(max(len(run.record.curve) for run in runs)))


def _sweep(study: Study, sweep: Sweep) -> Figure:
    points = [(point, point.run.record, point.ci) for point in sweep.points if point.run and point.ci]
    labels = [plain(", ".join(map(str, point.values.values()))) for point, _, _ in points]
    valid, test = ([getattr(record, part)[study.metric] for _, record, _ in points] for part in ("valid", "test"))
    figure = new_figure(", ".join(sweep.keys), study.metric_label).update_xaxes(type="category")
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
