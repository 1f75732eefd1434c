"""Builds Plotly figures in the style that the report and the demo share."""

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
# A bar's label wraps after this many letters, so that a phone has room for the bars.
_LABEL_LETTERS = 24
# The button that uploads a figure is turned off, because a figure can contain the user's item titles.
CONFIG = {"displaylogo": False, "showSendToCloud": False, "modeBarButtonsToRemove": ["select2d", "lasso2d"]}


def plain(text: str) -> str:
    """Escape text for Plotly, which would otherwise interpret HTML tags and links in a label."""
    return html.escape(text, quote=False)


def colours(names: Iterable[str]) -> dict[str, str]:
    """Assign a colour to each name. Colours repeat if there are more names than the palette has."""
    return dict(zip(names, cycle(PALETTE)))


def new_figure(x: str, y: str, height: int = HEIGHT) -> Figure:
    """Return an empty figure in the shared style, with `x` and `y` as the titles of its axes."""
    return styled(Figure(layout={"xaxis_title": plain(x), "yaxis_title": plain(y)}), height)


def styled(figure: Figure, height: int = HEIGHT) -> Figure:
    """Apply the shared style to a figure. Its title is removed, because Plotly cannot wrap it as a heading can."""
    return figure.update_layout(
        template="plotly_white",
        title=None,
        height=height,
        paper_bgcolor="white",
        plot_bgcolor="white",
        # The right margin makes room for the toolbar, so that it covers no data.
        margin={"l": 10, "r": 34, "t": 10, "b": 10},
        modebar={"orientation": "v"},
        dragmode=False,  # A swipe then scrolls the page. The toolbar can still zoom.
        legend={"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0},
        hoverlabel={"namelength": -1},
    )


def add_line(figure: Figure, name: str, points: Iterable[tuple[Any, float]], colour: str | None, **style: Any) -> None:
    """Add a line with a dot at each (x, y) of `points`. `style` takes further arguments of Plotly's `Scatter`."""
    pairs = list(points)
    x, y = [x for x, _ in pairs], [y for _, y in pairs]
    figure.add_scatter(name=plain(name), x=x, y=y, mode="lines+markers", line_color=colour, **style)


def log_or_linear_axis(title: str, values: Iterable[float]) -> dict[str, Any]:
    """Return the settings of an axis for `values`, which is logarithmic if they span a factor of ten or more."""
    positive = [value for value in values if value > 0]
    span = max(positive) / min(positive) if positive else 1
    if span < 10:
        return {"title": plain(title), "type": "linear", "rangemode": "tozero"}
    ticks = {"dtick": "D2", "minorloglabels": "complete"} if span < 300 else {"dtick": 1}
    return {"title": f"{plain(title)} (log scale)", "type": "log", **ticks}


def bar_figure(names: Sequence[str], series: Mapping[str, Sequence[float]], axis: str) -> Figure:
    """Return horizontal bars with one row for each name. `series` maps each legend entry to its value in every row."""
    figure = new_figure(axis, "", 100 + (22 + 10 * len(series)) * len(names))
    labels = [" <br>".join(map(plain, textwrap.wrap(name, _LABEL_LETTERS))) for name in names]
    for (name, values), colour in zip(series.items(), PALETTE, strict=False):
        figure.add_bar(name=plain(name), x=list(values), y=labels, orientation="h", marker_color=colour)
    return figure.update_yaxes(type="category", autorange="reversed")


def error_bars(values: Sequence[float], intervals: Sequence[Interval]) -> dict[str, Any]:
    """Return Plotly's settings for error bars that show each value's interval."""
    return {
        "array": [high - value for value, (_, high) in zip(values, intervals, strict=True)],
        "arrayminus": [value - low for value, (low, _) in zip(values, intervals, strict=True)],
        "thickness": 1.5,
    }


def interval_figure(
    names: Sequence[str], values: Sequence[float], intervals: Sequence[Interval], axis: str, dot_colours: Sequence[str]
) -> Figure:
    """Return a figure with one row for each name, which shows its value as a dot within its interval."""
    rows, labels = list(range(len(names))), list(map(plain, names))
    figure = new_figure(axis, "", 80 + 30 * len(names))
    figure.add_scatter(
        x=values,
        y=rows,
        text=labels,
        customdata=intervals,
        mode="markers",
        marker={"size": 11, "color": dot_colours},
        error_x=error_bars(values, intervals) | {"color": GREY},
        hovertemplate="%{text}<br>%{x:.4~f}, from %{customdata[0]:.4~f} to %{customdata[1]:.4~f}<extra></extra>",
    )
    return figure.update_yaxes(tickvals=rows, ticktext=labels, range=[len(rows) - 0.5, -0.5], zeroline=False)


def integer_ticks(highest: int) -> dict[str, Any]:
    """Return axis settings that put ticks only at whole numbers, for an axis that ends at `highest`."""
    return {"dtick": 1} if highest <= 12 else {}
