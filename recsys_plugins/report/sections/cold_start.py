"""Results for new users and new items, from the same data under the cold protocols."""

from pathlib import Path

from recsys_plugins.data.split import SplitInfo
from recsys_plugins.errors import UserError
from recsys_plugins.report.blocks import Blocks, Commands
from recsys_plugins.report.sections.results import accuracy_chart
from recsys_plugins.report.study import Study
from recsys_plugins.store.experiment import Experiment, experiments_in
from recsys_plugins.store.split_files import load_split_info

_KINDS = {"cold-users": ("New users", "Pop"), "cold-items": ("New items", "Random")}  # with the model to beat


def blocks(study: Study) -> Blocks:
    own = study.experiment.path
    kinds = {path: _kind_of_split(path, study.split.info) for path in experiments_in(own.parent)}
    for kind, (title, baseline) in _KINDS.items():
        if not (paths := [path for path in kinds if kinds[path] == kind]):
            line = study.commands.training("run", baseline, "TwoTower", protocol=kind)
            yield Commands(f"{title} have not been tested. To do so:", [line])
        for path in paths:
            sibling = study if path == own else Study(Experiment(path))
            yield f"{title}: {sibling.split.describe()} Its figures do not compare with those of another split."
            yield accuracy_chart(sibling, title)
            yield sibling.tables[0]


def _kind_of_split(path: Path, info: SplitInfo) -> str | None:
    """None for an experiment on other data. Names alone do not tell: many files are called `events`."""
    try:
        other = load_split_info(path / "split")
    except (UserError, OSError):
        return None
    same = (other.dataset, other.summary.rows_read) == (info.dataset, info.summary.rows_read)
    return other.protocol.split if same else None
