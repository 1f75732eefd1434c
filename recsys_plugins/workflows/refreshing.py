"""Newer data, read and prepared as an experiment's data was."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from recsys_plugins.console import logger
from recsys_plugins.core.ids import Ids
from recsys_plugins.data.loading import DatasetSource, describe_source, is_table, load_data
from recsys_plugins.data.reading.spec import FileFormat
from recsys_plugins.data.split import Split
from recsys_plugins.data.splitting.making import make_split
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.settings import merge
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.store.origin import load_origin
from recsys_plugins.workflows.jobs import scopes

# Either users or items may all be new, as with sessions or news, but hardly both.
MIN_SHARED_IDS = 0.05

# They name the evaluated rows, and say nothing of how to read others.
_OLD_ROWS = ("name", "interactions", "valid", "test", "candidates", "caveat")


def newer_split(experiment: Experiment, dataset: DatasetSource, settings: Mapping[str, Any]) -> Split:
    """All rows of `dataset`, under the experiment's protocol but without its dates. `settings` are `dataset.*` keys."""
    by_scope, evaluated = scopes(settings), experiment.split
    for scope in sorted(by_scope.keys() - {"dataset"}):
        raise UserError(f"{unknown('prefix of a setting', scope, ['dataset'])} An export keeps the evaluated settings.")
    data = load_data(dataset, merge(_inherited(experiment, dataset), by_scope.get("dataset", {})))
    protocol = evaluated.protocol.model_copy(update={"negatives": 0, **dict.fromkeys(evaluated.protocol.cuts)})
    newer = make_split(data, protocol)
    newer = replace(newer, info=newer.info.model_copy(update=evaluated.info.model_dump(include={"fallback_half_life"})))
    _require_related(newer, evaluated)
    summary = newer.info.summary
    logger.info(
        f"{data.name}: {summary.interactions:,} interactions of {summary.users:,} users with {summary.items:,} items."
    )
    return newer


def _inherited(experiment: Experiment, dataset: DatasetSource) -> dict[str, Any]:
    """The experiment's `--set dataset.*` and, for a bare table, its dataset's columns, filters and features."""
    if (origin := load_origin(experiment)) is None:
        return {}
    source, keys = origin
    if is_table(dataset) and not is_table(source):
        try:
            described = describe_source(source)
        except UserError:
            raise UserError(
                f"The evaluated data was read as {source} describes, which is not found from here. Run this where "
                "that command ran, or give --dataset a dataset YAML that names the newer files."
            ) from None
        logger.info(f"Reading it as {source} describes, with these interactions in place of its own.")
        if Path(str(dataset)).suffix != Path(str(described["interactions"])).suffix:
            described = {key: value for key, value in described.items() if key not in FileFormat.model_fields}
        keys = merge(described, keys)
    return {key: value for key, value in keys.items() if key not in _OLD_ROWS}


def _require_related(newer: Split, evaluated: Split) -> None:
    users, items = _shared(newer.user_ids, evaluated.user_ids), _shared(newer.item_ids, evaluated.item_ids)
    if max(users, items) < MIN_SHARED_IDS:
        raise UserError(
            f"{newer.info.dataset} shares {users:.1%} of its users and {items:.1%} of its items with the evaluated "
            f"{evaluated.info.dataset}, so it is probably another dataset, or its columns are mixed up. Check it with "
            "'recsys data'. To use it all the same, evaluate the model on it first."
        )
    if lost := sorted(_columns(evaluated) - _columns(newer)):
        raise UserError(
            f"The evaluated data had {', '.join(lost)}, which {newer.info.dataset} lacks, so this would not be the "
            "evaluated model. Give --dataset a dataset YAML that has them."
        )


def _shared(ids: Ids, others: Ids) -> float:
    """As a share of the fewer, since a log may have grown many times over, or be only the latest week."""
    return len(ids.index.intersection(others.index)) / min(len(ids), len(others))


def _columns(split: Split) -> set[str]:
    kinds = {"rating": "ratings", "timestamp": "times"}
    sides = {"user": split.users, "item": split.items}
    return {kind for column, kind in kinds.items() if column in split.parts["train"]} | {
        f"the {side} feature '{name}'" for side, table in sides.items() for name in table.frame
    }
