"""How a mix was chosen, how much its members agree, and who brings the hits."""

from itertools import combinations

import numpy as np
from plotly.graph_objects import Figure

from recsys_plugins.hybrid.tuning import Tuning
from recsys_plugins.pipeline.mixers.shares import Shares
from recsys_plugins.report.blocks import Blocks, Chart, Commands
from recsys_plugins.report.charts import GREY, HEIGHT, MAIN, bar_figure, new_figure, plain, whole_numbers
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
        yield Chart("Overlap between lists", _overlap(view, singles), note, wide=True)
    for run in view.hybrids:
        yield from _contributions(view, run)
    if not view.hybrids:
        # The settings file of an earlier tuning may since have been moved or overwritten, so that is repeated.
        options = tuning_options(view.tunings[-1]) if view.tunings else []
        lines = view.adding("ItemKNN", "ALS") * (sum(bool(run.record.valid) for run in singles) < 2)
        lines += [view.commands.reading("tune-hybrid", *options), view.commands.reading("run-hybrid")]
        yield Commands("No hybrid has been run on test. To see which member brings its hits:", lines)


def tuning_blocks(view: ExperimentView) -> Blocks:
    """What each method's newest tuning found on validation."""
    identities = {run.identity for run in view.runs}
    for method, tuning in view.newest_tunings.items():
        if changed := [model for model, identity in tuning.choice.runs.items() if identity not in identities]:
            yield f"The mix below, by {method}, was tuned on earlier runs of {', '.join(changed)}."
        for table in hybrid_tables(tuning, view.metric):
            yield _importances(table) if table.name == "importances" else table
        if method == "shares":
            note = "Each dot is the best mix that was tried with that many slots for the member."
            yield Chart("Score against shares", _by_share(view, tuning), note, wide=True)


def overlaps(view: ExperimentView, runs: list[Run]) -> np.ndarray:
    """Runs by runs: the mean number of items in common. The diagonal is NaN."""
    rows = [view.test_rows(run) for run in runs]
    pairs = [own["user"].to_numpy(np.int64) * view.split.item_ids.size + own["item"].to_numpy() for own in rows]
    common = np.full((len(runs), len(runs)), np.nan)
    for first, second in combinations(range(len(runs)), 2):
        common[first, second] = common[second, first] = np.isin(pairs[first], pairs[second]).sum()
    return common / len(view.split.stage("test").evaluated)


def _importances(table: Table) -> Chart:
    figure = bar_figure([name for name, _ in table.rows], {"Share": [share for _, share in table.rows]}, "Share")
    return Chart(table.title, figure.update_xaxes(tickformat="~%"), " ".join(table.notes), wide=True)


def _by_share(view: ExperimentView, tuning: Tuning) -> Figure:
    mixes = [(t.mixer.shares, t.valid[view.metric]) for t in tuning.tried if isinstance(t.mixer, Shares)]
    mixes = [(shares, score) for shares, score in mixes if sum(shares.values()) == view.k]
    figure = new_figure(f"The member's slots, of {view.k}", f"Validation {view.metric_label}")
    for model in tuning.choice.mixer.members:
        # Mixes are saved best first, so the last one to be written for a share is its best.
        best = dict(sorted({shares[model]: score for shares, score in reversed(mixes)}.items()))
        colour = view.colours.get(model)
        figure.add_scatter(
            name=plain(model), x=list(best), y=list(best.values()), mode="lines+markers", line_color=colour
        )
    return figure.update_xaxes(whole_numbers(view.k))


def _overlap(view: ExperimentView, members: list[Run]) -> Figure:
    names, common = [plain(run.model) for run in members], overlaps(view, members).tolist()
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
    tally = view.test_rows(hybrid).groupby("model")["hit"].agg(slots="size", hits="sum")
    # Popularity is no member, but fills the slots of those that cannot serve a user.
    members = list(dict.fromkeys([*HybridSettings(**hybrid.record.settings).mixer.members, *tally.index]))
    tally = tally.reindex(members, fill_value=0)
    figure = new_figure("", "Share").update_xaxes(type="category").update_yaxes(tickformat="~%")
    for column, colour in {"slots": GREY, "hits": MAIN}.items():
        shares = tally[column] / max(tally[column].sum(), 1)
        figure.add_bar(name=f"Share of {column}", x=list(map(plain, members)), y=shares.tolist(), marker_color=colour)
    note = "A member that fills the first slots has the easier hits."
    yield Chart(f"{hybrid.model}: test hits by contributing model", figure, note)
    rows = [
        [model, f"{slots:,}", f"{hits:,}", hits / slots if slots else None] for model, slots, hits in tally.itertuples()
    ]
    yield Table("contributions", f"{hybrid.model}: slots and hits", ["Member", "Slots", "Hits", "Hits per slot"], rows)
