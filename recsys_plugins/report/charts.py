"""The look that all figures share."""

import html
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

from plotly.colors import qualitative
from plotly.graph_objects import Figure

from recsys_plugins.evaluation.statistics import Interval

PALETTE = [colour for colour in qualitative.D3 if colour != "#7F7F7F"] + ["#222222", "#ffd92f", "#98df8a", "#ffbb98"]
MAIN, GREY = PALETTE[0], "#b4b9c0"
HEIGHT = 340
_LABEL_LETTERS = 24  # on a line, so that a phone has room for the bars
# No button may send a figure, and with it users' titles, to another machine.
CONFIG = {"displaylogo": False, "showSendToCloud": False, "modeBarButtonsToRemove": ["select2d", "lasso2d"]}


def plain(text: str) -> str:
    """Plotly reads tags and links in any label."""
    return html.escape(text, quote=False)


def colours(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, cycle(PALETTE)))


def new_figure(x: str, y: str, height: int = HEIGHT) -> Figure:
    return styled(Figure(layout={"xaxis_title": plain(x), "yaxis_title": plain(y)}), height)


def styled(figure: Figure, height: int = HEIGHT) -> Figure:
    """Without a title, since a page's own heading wraps and Plotly's does not."""
    return figure.update_layout(
        template="plotly_white",
        title=None,
        height=height,
        paper_bgcolor="white",
        plot_bgcolor="white",
        # The toolbar stands in the right margin, where it covers nothing.
        margin={"l": 10, "r": 34, "t": 10, "b": 10},
        modebar={"orientation": "v"},
        dragmode=False,  # so that a swipe scrolls the page; the toolbar still zooms
        legend={"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0},
        hoverlabel={"namelength": -1},
    )


def wide_axis(title: str, values: Iterable[float]) -> dict[str, Any]:
    """An axis for positive `values`. It is logarithmic only if they span enough to have numbers on it."""
    positive = [value for value in values if value > 0]
    span = max(positive) / min(positive) if positive else 1
    if span < 10:
        return {"title": plain(title), "type": "linear", "rangemode": "tozero"}
    ticks = {"dtick": "D2", "minorloglabels": "complete"} if span < 300 else {"dtick": 1}
    return {"title": f"{plain(title)} (log scale)", "type": "log", **ticks}


def bar_figure(names: Sequence[str], series: Mapping[str, Sequence[float]], axis: str) -> Figure:
    """A row for each name, from the top, with a bar for each of one or two series."""
    figure = new_figure(axis, "", 100 + (22 + 10 * len(series)) * len(names))
    labels = [" <br>".join(map(plain, textwrap.wrap(name, _LABEL_LETTERS))) for name in names]
    for (name, values), colour in zip(series.items(), PALETTE, strict=False):
        figure.add_bar(name=plain(name), x=list(values), y=labels, orientation="h", marker_color=colour)
    return figure.update_yaxes(type="category", autorange="reversed")


def error_bars(values: Sequence[float], intervals: Sequence[Interval]) -> dict[str, Any]:
    return {
        "array": [high - value for value, (_, high) in zip(values, intervals, strict=True)],
        "arrayminus": [value - low for value, (low, _) in zip(values, intervals, strict=True)],
        "thickness": 1.5,
    }


def interval_figure(
    names: Sequence[str], values: Sequence[float], intervals: Sequence[Interval], axis: str, paints: Sequence[str]
) -> Figure:
    """A row for each name, from the top, with a dot and its interval. Names may repeat."""
    rows, labels = list(range(len(names))), list(map(plain, names))
    figure = new_figure(axis, "", 80 + 30 * len(names))
    figure.add_scatter(
        x=values,
        y=rows,
        text=labels,
        customdata=intervals,
        mode="markers",
        marker={"size": 11, "color": paints},
        error_x=error_bars(values, intervals) | {"color": GREY},
        hovertemplate="%{text}<br>%{x:.4~f}, from %{customdata[0]:.4~f} to %{customdata[1]:.4~f}<extra></extra>",
    )
    return figure.update_yaxes(tickvals=rows, ticktext=labels, range=[len(rows) - 0.5, -0.5], zeroline=False)


def whole_numbers(highest: int) -> dict[str, Any]:
    """Keeps a short axis of counts from showing halves."""
    return {"dtick": 1} if highest <= 12 else {}
