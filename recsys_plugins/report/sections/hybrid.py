"""The report's section on hybrids: how a mix was tuned, how the models' lists overlap, and who contributes hits."""

from itertools import combinations

import numpy as np
from plotly.graph_objects import Figure

from recsys_plugins.hybrid.tuning import Tuning
from recsys_plugins.pipeline.mixers.shares import Shares
from recsys_plugins.report.blocks import Blocks, Chart, Commands
from recsys_plugins.report.charts import GREY, HEIGHT, MAIN, add_line, bar_figure, integer_ticks, new_figure, plain
from recsys_plugins.report.reproduction import tuning_options
from recsys_plugins.report.tables import Table, hybrid_tables
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.store.experiment import Run
from recsys_plugins.store.hybrid_settings import HybridSettings


def blocks(view: ExperimentView) -> Blocks:
    yield from tuning_blocks(view)
    singles = [run for run in view.runs if run.kind != "hybrid"]
    if len(singles) > 1:
        note = f"The mean number of items that two models' top {view.k} have in common, on test."
        yield Chart("Overlap between lists", _overlap_figure(view, singles), note, wide=True)
    for run in view.hybrids:
        yield from _contributions(view, run)
    if not view.hybrids:
        # The hint repeats an earlier tuning, because its settings file may have been moved or overwritten since.
        options = tuning_options(view.tunings[-1]) if view.tunings else []
        lines = view.commands_to_add("ItemKNN", "ALS") if sum(bool(run.record.valid) for run in singles) < 2 else []
        lines += [view.commands.reading("tune-hybrid", *options), view.commands.reading("run-hybrid")]
        yield Commands("No hybrid has been run on test. To see which member contributes its hits:", lines)


def tuning_blocks(view: ExperimentView) -> Blocks:
    """Yield the validation results of each mixing method's newest tuning."""
    identities = {run.identity for run in view.runs}
    for method, tuning in view.newest_tunings.items():
        if changed := [model for model, identity in tuning.choice.runs.items() if identity not in identities]:
            yield f"The mix below, by {method}, was tuned on earlier runs of {', '.join(changed)}."
        for table in hybrid_tables(tuning, view.metric):
            yield _importance_chart(table) if table.name == "importances" else table
        if method == "shares":
            note = "Each dot is the best mix that was tried with that many slots for the member."
            yield Chart("Score against shares", _score_against_shares(view, tuning), note, wide=True)


def _mean_overlaps(view: ExperimentView, runs: list[Run]) -> np.ndarray:
    """Return a matrix with the mean number of items that each two runs' lists share. Its diagonal is NaN."""
    # Each pair of user and item becomes one integer, so that two runs' pairs can be compared at once.
    n_items, listed = view.split.item_ids.size, map(view.test_rows, runs)
    pairs = [rows["user"].to_numpy(np.int64) * n_items + rows["item"].to_numpy() for rows in listed]
    common = np.full((len(runs), len(runs)), np.nan)
    for first, second in combinations(range(len(runs)), 2):
        common[first, second] = common[second, first] = np.isin(pairs[first], pairs[second]).sum()
    return common / len(view.split.stage("test").evaluated)


def _importance_chart(table: Table) -> Chart:
    figure = bar_figure([name for name, _ in table.rows], {"Share": [share for _, share in table.rows]}, "Share")
    return Chart(table.title, figure.update_xaxes(tickformat="~%"), " ".join(table.notes), wide=True)


def _score_against_shares(view: ExperimentView, tuning: Tuning) -> Figure:
    """Return a line for each member, with the best validation score reached at each number of its slots."""
    mixes = [(t.mixer.shares, t.valid[view.metric]) for t in tuning.tried if isinstance(t.mixer, Shares)]
    mixes = [(shares, score) for shares, score in mixes if sum(shares.values()) == view.k]
    figure = new_figure(f"The member's slots, of {view.k}", f"Validation {view.metric_label}")
    for model in tuning.choice.mixer.members:
        # Mixes are saved best first. In reverse order, the best score for each share overwrites the others.
        best = {shares[model]: score for shares, score in reversed(mixes)}
        add_line(figure, model, sorted(best.items()), view.colours.get(model))
    return figure.update_xaxes(integer_ticks(view.k))


def _overlap_figure(view: ExperimentView, members: list[Run]) -> Figure:
    names, common = [plain(run.model) for run in members], _mean_overlaps(view, members).tolist()
    figure = new_figure("", "", max(HEIGHT, 30 * len(names))).add_heatmap(
        x=names,
        y=names,
        z=common,
        text=[["" if np.isnan(cell) else f"{cell:.1f}" for cell in row] for row in common],
        texttemplate="%{text}",
        hovertemplate="%{x} and %{y}: %{text}<extra></extra>",
        hoverongaps=False,
        zmin=0,
        zmax=view.k,
        colorscale="Blues",
        showscale=False,
    )
    axis = {"type": "category", "showgrid": False}
    return figure.update_xaxes(axis).update_yaxes(axis, autorange="reversed")


def _contributions(view: ExperimentView, hybrid: Run) -> Blocks:
    """Yield a chart and a table of how many slots and hits each member contributed to a hybrid's test lists."""
    tally = view.test_rows(hybrid).groupby("model")["hit"].agg(slots="size", hits="sum")
    # Popularity can appear without being a member, because it stands in for a member that cannot serve a user.
    members = list(dict.fromkeys([*HybridSettings(**hybrid.record.settings).mixer.members, *tally.index]))
    tally = tally.reindex(members, fill_value=0)
    figure = new_figure("", "Share").update_xaxes(type="category").update_yaxes(tickformat="~%")
    for column, colour in {"slots": GREY, "hits": MAIN}.items():
        shares = tally[column] / max(tally[column].sum(), 1)
        figure.add_bar(name=f"Share of {column}", x=list(map(plain, members)), y=shares.tolist(), marker_color=colour)
    note = "The first slots of a list hit more often, which favours the member that fills them."
    yield Chart(f"{hybrid.model}: test hits by contributing model", figure, note)
    rows = [
        [model, f"{slots:,}", f"{hits:,}", hits / slots if slots else None] for model, slots, hits in tally.itertuples()
    ]
    header = ["Member", "Slots", "Hits", "Hits per slot"]
    yield Table("contributions", f"{hybrid.model}: slots and hits", header, rows, wide=False)
