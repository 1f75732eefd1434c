"""The report's section on new users and new items. It shows the cold-start experiments on the same data."""

from recsys_plugins.report.blocks import Blocks, Commands
from recsys_plugins.report.sections.results import accuracy_chart
from recsys_plugins.report.tables import comparison_tables
from recsys_plugins.report.view import ExperimentView

# The title and the baseline model for each cold-start split.
_TITLES_AND_BASELINES = {"cold-users": ("New users", "Pop"), "cold-items": ("New items", "Random")}


def blocks(view: ExperimentView) -> Blocks:
    for split, (title, baseline) in _TITLES_AND_BASELINES.items():
        tested = [cold for cold in [view, *view.cold_start_views] if cold.split.protocol.split == split and cold.runs]
        # Data with its own test file cannot be split again. Under next-click, every test session is new already.
        if not (tested or view.split.info.given or (view.split.grades_clicks and split == "cold-users")):
            line = view.commands.cold_start(split, baseline, "TwoTower")
            yield Commands(f"{title} have not been tested. To do so:", [line])
        for cold in tested:
            yield f"{title}: {cold.split.describe()} Its figures cannot be compared with those of another split."
            yield accuracy_chart(cold, title)
            yield comparison_tables(cold.comparison)[0]
