"""Lays out a backtest as one table, with a row for each model and a column for each period."""

from collections.abc import Iterator

from recsys_plugins.backtesting.results import Backtest
from recsys_plugins.report.tables import INTERVAL, Table, interval_text, metric_label


def backtest_table(backtest: Backtest) -> Table:
    """Return the table of a backtest, with each model's mean, its worst period and its difference from the winner."""
    figures = [[*backtest.figures(model), *backtest.summary(model).values()] for model in backtest.models]
    best = [max(figure or 0 for figure in column) for column in zip(*figures, strict=True)]
    count = len(backtest.periods)
    differences = {name: f"{gap.mean:+.4f} {interval_text(gap.ci, '+')}" for name, gap in backtest.differences.items()}
    return Table(
        "backtest",
        f"Test {metric_label(backtest.metric)} by the start of the period, until {backtest.periods[-1].until}",
        [
            "Model",
            *(str(period.start) for period in backtest.periods),
            "Mean",
            "Worst",
            f"Minus {backtest.verdict.winner}",
        ],
        [
            [model, *("failed" if f is None else f for f in row[:count]), *row[count:], differences.get(model)]
            for model, row in zip(backtest.models, figures, strict=True)
        ],
        list(_notes(backtest)),
        bold={(r, c + 1) for r, row in enumerate(figures) for c, figure in enumerate(row) if figure == best[c]},
    )


def _notes(backtest: Backtest) -> Iterator[str]:
    yield (
        "Each period is validated on the one before it, and models are in the order of their mean on validation. The "
        f"best of each column is bold. The last column is the difference of the means with its {INTERVAL}. It allows "
        "for the same users recurring, but not for what other periods would bring."
    )
    last = next(period for period in reversed(backtest.periods) if period.protocol)
    yield " ".join([f"The last period: {last.protocol}", *last.notes])
    by_cause: dict[tuple[int, str], list[str]] = {}
    for failure in backtest.failed:
        by_cause.setdefault((failure.period, failure.error), []).append(failure.model)
    for (period, error), models in by_cause.items():
        yield f"{', '.join(models)} failed in the period from {backtest.periods[period].start}: {error}"
