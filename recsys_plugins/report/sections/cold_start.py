"""Results for new users and new items, from the same data under the cold protocols."""

from recsys_plugins.report.blocks import Blocks, Commands
from recsys_plugins.report.sections.results import accuracy_chart
from recsys_plugins.report.view import COLD_SPLITS, ExperimentView

# For each of the cold splits, its title and the model to beat.
_TITLES_AND_BASELINES = (("New users", "Pop"), ("New items", "Random"))


def blocks(view: ExperimentView) -> Blocks:
    for split, (title, baseline) in zip(COLD_SPLITS, _TITLES_AND_BASELINES, strict=True):
        tested = [own for own in [view, *view.cold_siblings] if own.split.protocol.split == split and own.runs]
        if not tested:
            line = view.commands.cold_start(split, baseline, "TwoTower")
            yield Commands(f"{title} have not been tested. To do so:", [line])
        for own in tested:
            yield f"{title}: {own.split.describe()} Its figures do not compare with those of another split."
            yield accuracy_chart(own, title)
            yield own.tables[0]
