"""How a mix was chosen, how much its members agree, and who brings the hits."""

from itertools import combinations

import numpy as np
from plotly.graph_objects import Figure

from recsys_plugins.hybrid.choice import Choice, saved_members
from recsys_plugins.hybrid.tuning import Tuning
from recsys_plugins.pipeline.mixers.shares import Shares
from recsys_plugins.report.blocks import Blocks, Chart, Commands
from recsys_plugins.report.charts import GREY, HEIGHT, MAIN, new_figure, plain, whole_numbers
from recsys_plugins.report.study import Study
from recsys_plugins.report.tables import Table, hybrid_tables
from recsys_plugins.store.experiment import Run


def blocks(study: Study) -> Blocks:
    newest = {tuning.choice.mixer.method: tuning for tuning in study.tunings}
    identities = {run.identity for run in study.runs}
    for method, tuning in newest.items():
        if changed := [model for model, identity in tuning.choice.runs.items() if identity not in identities]:
            yield f"The {method} below were tuned on earlier runs of {', '.join(changed)}."
        yield from hybrid_tables(tuning, study.k)
    if "shares" in newest:
        note = "Each dot is the best mix that was tried with that many slots for the member."
        yield Chart("Score against shares", _by_share(study, newest["shares"]), note)

    members = saved_members(study.hybrids[0])[1] if study.hybrids else study.runs
    if len(members) > 1:
        note = f"The mean number of items that two models' top {study.k} have in common, on test."
        yield Chart("Overlap between lists", _overlap(study, members), note)
    for run in study.hybrids:
        yield from _contributions(study, run)

    lines = [study.commands.training("run", "ItemKNN", "ALS")] * (len(members) < 2)
    if not study.hybrids:
        lines += [study.commands.reading("tune-hybrid")] * (not newest) + [study.commands.reading("run-hybrid")]
        yield Commands("No hybrid has been run on test. To see which member brings its hits:", lines)
    elif "shares" not in newest:
        yield Commands("To see the score against the members' shares:", [study.commands.reading("tune-hybrid")])


def overlaps(study: Study, runs: list[Run]) -> np.ndarray:
    """Runs by runs: the mean number of items in common. The diagonal is NaN."""
    rows = [study.test_rows(run) for run in runs]
    pairs = [own["user"].to_numpy(np.int64) * study.split.item_ids.size + own["item"].to_numpy() for own in rows]
    common = np.full((len(runs), len(runs)), np.nan)
    for first, second in combinations(range(len(runs)), 2):
        common[first, second] = common[second, first] = np.isin(pairs[first], pairs[second]).sum()
    return common / len(study.split.stage("test").evaluated)


def _by_share(study: Study, tuning: Tuning) -> Figure:
    mixes = [(t.mixer.shares, t.valid[study.metric]) for t in tuning.tried if isinstance(t.mixer, Shares)]
    mixes = [(shares, score) for shares, score in mixes if sum(shares.values()) == study.k]
    figure = new_figure(f"The member's slots, of {study.k}", f"Validation {study.metric_label}")
    for model in tuning.choice.mixer.members:
        # Mixes are saved best first, so the last one to be written for a share is its best.
        best = dict(sorted({shares[model]: score for shares, score in reversed(mixes)}.items()))
        colour = study.colours.get(model)
        figure.add_scatter(
            name=plain(model), x=list(best), y=list(best.values()), mode="lines+markers", line_color=colour
        )
    return figure.update_xaxes(whole_numbers(study.k))


def _overlap(study: Study, members: list[Run]) -> Figure:
    names, common = [plain(run.model) for run in members], overlaps(study, members).tolist()
    figure = new_figure("", "", max(HEIGHT, 30 * len(names))).add_heatmap(
        x=names,
        y=names,
        z=common,
        text=[["" if np.isnan(cell) else f"{cell:.1f}" for cell in row] for row in common],
        texttemplate="%{text}",
        hovertemplate="%{x} and %{y}: %{text}<extra></extra>",
        hoverongaps=False,
        zmin=0,
        zmax=study.k,
        colorscale="Blues",
        showscale=False,
    )
    axis = {"type": "category", "showgrid": False}
    return figure.update_xaxes(axis).update_yaxes(axis, autorange="reversed")


def _contributions(study: Study, hybrid: Run) -> Blocks:
    members = Choice(**hybrid.record.settings).mixer.members
    tally = study.test_rows(hybrid).groupby("model")["hit"].agg(slots="size", hits="sum").reindex(members, fill_value=0)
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
