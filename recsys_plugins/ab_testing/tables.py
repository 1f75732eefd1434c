"""Lay out the result of an A/B test as tables."""

from recsys_plugins.ab_testing.analysis import MEASURES, AbTest
from recsys_plugins.report.tables import INTERVAL, Table, difference_text, interval_text


def ab_test_tables(result: AbTest) -> list[Table]:
    """Return a table for each measure, with a row for each arm and a note for each difference from the control."""
    tables, control = [], result.arms[0].name
    for key, title in MEASURES.items():
        measured = [(arm, arm.measures[key]) for arm in result.arms if key in arm.measures]
        rows = [[arm.name, f"{arm.users:,}", e.mean, interval_text(e.ci)] for arm, e in measured]
        notes = [f"{arm.name} minus {control}: {difference_text(e.difference)}." for arm, e in measured if e.difference]
        if rows:
            tables.append(Table(key, title.capitalize(), ["Arm", "Users", "Mean", INTERVAL], rows, notes))
    if tables and tables[-1].notes:
        tables[-1].notes.append("Holm's method corrects p for all these comparisons together, but not the intervals.")
    return tables
