"""Lays out a study as one table, with a row for each model and a column for each dataset and metric."""

from collections.abc import Iterator

from recsys_plugins.evaluation.statistics import CONFIDENCE
from recsys_plugins.report.tables import Table, metric_label
from recsys_plugins.store.studies import Cell, StudyResults

_WORSE = "†"
_ALPHA = 1 - CONFIDENCE


def study_table(study: StudyResults) -> Table:
    """Return the study's table. Its notes explain the figures, the tuning budget and each dataset's protocol."""
    cells = {(cell.model, cell.dataset): cell for cell in study.results}
    shown = [(column, metric) for column in study.datasets for metric in [column.metric, *column.further_metrics]]
    labels = list(dict.fromkeys(metric_label(metric) for _, metric in shown if metric))
    header = [
        f"{column.name}, {metric_label(metric)}" if len(labels) > 1 and metric else column.name
        for column, metric in shown
    ]
    grid = [[_entry(cells.get((model, column.name)), metric) for column, metric in shown] for model in study.models]
    seeds = f"mean ± sd over {len(study.seeds)} seeds" if len(study.seeds) > 1 else "one seed"
    return Table(
        "study",
        f"Test {', '.join(labels) or 'figures'}, {seeds}",
        ["Model", *header],
        [[model, *(text for text, _ in row)] for model, row in zip(study.models, grid, strict=True)],
        list(_notes(study)),
        bold={(r, c) for r, row in enumerate(grid) for c, (_, best) in enumerate(row, start=1) if best},
    )


def _entry(cell: Cell | None, metric: str | None) -> tuple[str, bool]:
    """Return a model's mean with its deviation and a mark if it is worse than the best, and whether it is the best."""
    if cell is None or metric is None:
        return "failed", False
    against_best = cell.further_metrics.get(metric, cell)
    sd, worse = cell.sd[metric], against_best.p_value is not None and against_best.p_value < _ALPHA
    text = f"{cell.test[metric]:.4f}" + ("" if sd is None else f" ± {sd:.4f}") + (_WORSE if worse else "")
    return text, against_best.best


def _notes(study: StudyResults) -> Iterator[str]:
    yield (
        f"The best of each column is bold. {_WORSE} marks a model that is worse than it, by a paired t-test on each "
        f"user's mean over the seeds, with Holm's correction in the column, at p < {_ALPHA:.2f}."
    )
    if study.trials <= 1:
        yield "No model was tuned."
    else:
        yield f"Each model was tuned on each dataset's validation set, with {study.trials} trials."
        if fixed := dict.fromkeys(cell.model for cell in study.results if not cell.trials):
            yield f"These models had nothing to search, and were not tuned: {', '.join(fixed)}."
        if short := [cell for cell in study.results if 0 < cell.trials < study.trials]:
            counts = ", ".join(f"{cell.model} on {cell.dataset} ({cell.trials})" for cell in short)
            yield f"Fewer trials were finished for {counts}."
    for column in study.datasets:
        if column.protocol:
            heading = "" if column.protocol.startswith(f"{column.name},") else f"{column.name}: "
            yield " ".join([heading + column.protocol, *column.notes])
    by_cause: dict[tuple[str, str], list[str]] = {}
    for cell in study.failed:
        by_cause.setdefault((cell.dataset, cell.error), []).append(cell.model)
    yield from (f"{', '.join(models)} failed on {dataset}: {error}" for (dataset, error), models in by_cause.items())
