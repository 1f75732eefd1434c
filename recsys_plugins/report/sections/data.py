"""The report's section on the data: its size, its users' activity, its long tail, and its events or ratings."""

import numpy as np
from plotly.graph_objects import Figure

from recsys_plugins.data.profile import profile
from recsys_plugins.data.profile_text import interaction_facts, row_counts
from recsys_plugins.data.split import PARTS
from recsys_plugins.evaluation.beyond_accuracy import HEAD_FRACTION
from recsys_plugins.report.blocks import Blocks, Chart
from recsys_plugins.report.charts import MAIN, log_or_linear_axis, new_figure, plain
from recsys_plugins.report.tables import Table
from recsys_plugins.report.view import ExperimentView

_BARS = 24
_CURVE_POINTS = 400


def blocks(view: ExperimentView) -> Blocks:
    facts, rows = profile(view.split), view.split.rows(*PARTS)
    counts_of_rows = [[label, f"{count:,}"] for label, count in row_counts(facts)]
    yield Table("rows", "Rows read, dropped and kept", ["", "Rows"], counts_of_rows, wide=False)
    yield Table(
        "facts", "Interactions", ["", ""], [list(fact) for fact in interaction_facts(facts)], left=2, wide=False
    )
    noun = view.split.user_noun
    yield Chart(f"Activity of {noun}s", _activity(rows["user"].value_counts().to_numpy(), noun))
    counts = rows["item"].value_counts().to_numpy()
    head = counts[: int(np.ceil(HEAD_FRACTION * len(counts)))].sum() / counts.sum()
    note = f"The most popular {HEAD_FRACTION:.0%} of items have {head:.0%} of the interactions."
    yield Chart("The long tail", _long_tail(counts), note)
    if facts["events"]:
        yield Chart("Events", _bars("Event", facts["events"]))
    elif facts["ratings"]:
        yield Chart("Ratings", _ratings(facts["ratings"]["counts"], rows["rating"].dropna().to_numpy()))


def _activity(counts: np.ndarray, noun: str) -> Figure:
    """Return a histogram of each user's number of interactions, in the ranges 1, 2-3, 4-7 and so on."""
    users = np.bincount(np.log2(counts).astype(int))
    powers = range(int(np.flatnonzero(users)[0]), len(users))
    labels = [f"{2**power}-{2 ** (power + 1) - 1}" if power else "1" for power in powers]
    bars = dict(zip(labels, users[powers.start :].tolist(), strict=True))
    return _bars(f"Interactions of a {noun}", bars, f"{noun.title()}s")


def _long_tail(counts: np.ndarray) -> Figure:
    """Return the curve of items' popularity. `counts` holds each item's number of interactions, highest first."""
    spacings = [space(1, len(counts), _CURVE_POINTS) for space in (np.geomspace, np.linspace)]
    ranks = np.unique(np.concatenate(spacings).round().astype(int))
    figure = new_figure("Items, most popular first", "")
    figure.update_yaxes(log_or_linear_axis("Interactions", counts[[0, -1]].tolist()))
    return figure.add_scatter(x=ranks.tolist(), y=counts[ranks - 1].tolist(), mode="lines", line_color=MAIN)


def _bars(axis: str, counts: dict[str, int], unit: str = "Interactions") -> Figure:
    figure = new_figure(axis, unit).update_xaxes(type="category")
    return figure.add_bar(x=list(map(plain, counts)), y=list(counts.values()), marker_color=MAIN)


def _ratings(counts_by_value: dict[str, int], ratings: np.ndarray) -> Figure:
    """Return a bar for each rating value, or a histogram if `counts_by_value` is empty because there are too many."""
    if counts_by_value:
        return _bars("Rating", counts_by_value)
    figure, (counts, edges) = new_figure("Rating", "Interactions"), np.histogram(ratings, _BARS)
    return figure.add_bar(x=((edges[:-1] + edges[1:]) / 2).tolist(), y=counts.tolist(), marker_color=MAIN)
