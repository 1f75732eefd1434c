"""Reads newer data in the same way as an experiment's data was read, so that an export can train on it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic_core import to_jsonable_python

from recsys_plugins.console import logger, silenced
from recsys_plugins.core.ids import Ids
from recsys_plugins.data.database import as_database
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.dates import as_dates
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.data.loading import DATABASE_KEYS, DatasetSource, describe_source, is_table, load_data, merge_keys
from recsys_plugins.data.names import LINE_TITLE_NAMES, plain
from recsys_plugins.data.reading.feedback import RETURNS
from recsys_plugins.data.reading.folders import YAML_SUFFIXES
from recsys_plugins.data.reading.spec import FileFormat, Filter
from recsys_plugins.data.split import Split
from recsys_plugins.data.splitting.making import make_split
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.settings import read_yaml
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.store.origin import load_origin
from recsys_plugins.workflows.jobs import describe_size, scopes

# Newer data must have at least this share of its users or of its items in common with the evaluated data. One of the
# two is enough, since all users are new in a log of sessions, and all items on a news site.
MIN_SHARED_IDS = 0.05

# These keys name the evaluated data and its files. They say nothing about how to read newer data.
_KEYS_OF_THE_OLD_DATA = ("name", "interactions", "valid", "test", "candidates", "caveat")
# These keys say what a row means, whatever file it is in.
_KEYS_OF_MEANING = (
    "columns",
    "time_zone",
    "date_order",
    "time_format",
    "unrated",
    "event_weights",
    "filters",
    "min_rating",
    "session_gap",
)


def newer_split(experiment: Experiment, dataset: DatasetSource, settings: Mapping[str, Any]) -> Split:
    """Read `dataset`, and prepare it under the experiment's protocol.

    The protocol's fixed dates and sampled negatives are dropped, since all rows will be trained on. `settings` may hold
    only `dataset.*` keys.
    """
    evaluated, given = experiment.split, dataset_keys(settings)
    keys = merge_keys(_inherited_settings(experiment, dataset), given)
    data = _with_titles_of(evaluated, load_data(dataset, keys, evaluated.protocol))
    _require_quantities(evaluated, data, dataset, keys)
    protocol = evaluated.protocol.model_copy(update={"negatives": 0, **dict.fromkeys(evaluated.protocol.cuts)})
    newer = _with_fallback_of(evaluated, make_split(data, protocol))
    logger.info(f"{data.name}: {describe_size(newer)}.")
    return newer


def whole_split(experiment: Experiment) -> Split:
    """Return all rows of the experiment's data, including those that `protocol.test_until` keeps out of its split."""
    evaluated = experiment.split
    if (cut := evaluated.protocol.test_until) is None:
        return evaluated
    if saved := experiment.uncut_split():
        return _with_fallback_of(evaluated, saved)
    if (origin := load_origin(experiment)) is None:
        raise UserError(f"The experiment lacks the rows from {cut} on. Give the whole data with --dataset.")
    logger.info(f"The experiment lacks the rows from {cut} on, so {origin.dataset} is read again.")
    return newer_split(experiment, origin.dataset, {})


def dataset_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `dataset.*` settings as the keys of a dataset YAML. Raise a `UserError` if there are others."""
    by_scope = scopes(settings)
    for scope in sorted(by_scope.keys() - {"dataset"}):
        raise UserError(f"{unknown('prefix of a setting', scope, ['dataset'])} A bundle keeps the evaluated settings.")
    return by_scope.get("dataset", {})


def reading_settings_of(experiment: Experiment, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `reading_settings` of an experiment's data, with the `dataset.*` keys of `settings` on top."""
    source, keys = load_origin(experiment) or (None, {})
    return reading_settings(source, merge_keys(keys, dataset_keys(settings)))


def reading_settings(source: DatasetSource | None, keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a dataset that also apply to a table of its later rows, as values for JSON.

    These say what a row means, and which table of a database holds the rows. They name no file, and no filter among
    them ends the data at some time.

    Args:
        source: The dataset as the user named it. If it is a dataset YAML that still exists, its keys are included.
        keys: The `dataset.*` settings that were given with it.
    """
    if isinstance(source, str | Path) and Path(source).suffix.lower() in YAML_SUFFIXES and Path(source).is_file():
        keys = merge_keys(read_yaml(Path(source)), keys)
    kept = {
        key: value for key, value in keys.items() if key in (*_KEYS_OF_MEANING, *DATABASE_KEYS) and value is not None
    }
    if filters := kept.get("filters"):
        kept["filters"] = {
            column: {key: value for key, value in rule.items() if key != "max" or not _is_time(Filter(max=value).max)}
            for column, rule in filters.items()
        }
    return to_jsonable_python(kept, fallback=str)


def _is_time(bound: float | date | None) -> bool:
    return isinstance(bound, date) or (bound is not None and as_dates(pd.Series([bound])) is not None)


def _with_titles_of(evaluated: Split, data: Data) -> Data:
    """If the evaluated items had only titles, give the newer data its titles under that name, or else the old ones.

    Titles are taken from order lines without being asked for, so a file that lacks them is no mistake.
    """
    before, after = evaluated.items, data.items
    if not _has_only_titles(before):
        return data
    if _has_only_titles(after):
        return replace(data, items=FeatureTable(before.columns, after.frame.set_axis(before.columns.text, axis=1)))
    if after.frame.shape[1]:
        return data
    logger.warning(f"{data.name} has no titles, so items keep those of the evaluated data, and new items have none.")
    titles = before.frame[before.frame.index.isin(data.events["item_id"].unique())]
    return replace(data, items=FeatureTable(before.columns, titles))


def _has_only_titles(items: FeatureTable) -> bool:
    names = list(items.frame)
    return len(names) == 1 and items.columns == FeatureColumns(text=names) and plain(names[0]) in LINE_TITLE_NAMES


def _require_quantities(evaluated: Split, data: Data, dataset: DatasetSource, keys: Mapping[str, Any]) -> None:
    """Raise a `UserError` if the evaluated data had returns, and the newer data cannot tell them from purchases."""
    if "quantity" in data.events or not (returns := evaluated.info.summary.dropped.get(RETURNS)):
        return
    with silenced():
        columns = merge_keys(describe_source(dataset), keys).get("columns", {})
    if "quantity" not in columns:
        raise UserError(
            f"The evaluated data had {returns:,} returns, and {data.name} has no quantities, so its returns would "
            "count as purchases. Name their column with --set dataset.columns.quantity=NAME, or give =none if it holds "
            "no returns."
        )


def _with_fallback_of(evaluated: Split, split: Split) -> Split:
    return replace(split, info=split.info.model_copy(update=evaluated.info.model_dump(include={"fallback_half_life"})))


def _inherited_settings(experiment: Experiment, dataset: DatasetSource) -> dict[str, Any]:
    """Return the `dataset.*` settings that carry over from the experiment.

    These are the ones that its command gave. If `dataset` is a plain table and the experiment read a dataset YAML or a
    folder, the columns, filters and features described there carry over too.
    """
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
        logger.info(f"Reading it as {source} describes, with these interactions in place of the ones that it names.")
        if Path(str(dataset)).suffix != Path(str(described["interactions"])).suffix:
            file_keys = FileFormat.model_fields.keys() - DATABASE_KEYS
            described = {key: value for key, value in described.items() if key not in file_keys}
        keys = merge_keys(described, keys)
    return applicable_keys(keys, dataset)


def applicable_keys(keys: Mapping[str, Any], dataset: DatasetSource) -> dict[str, Any]:
    """Return those of the earlier data's `keys` that can apply to `dataset`. A table's name needs a database."""
    left_out = (*_KEYS_OF_THE_OLD_DATA, *(() if as_database(dataset) else DATABASE_KEYS))
    return {key: value for key, value in keys.items() if key not in left_out}


def unrelated_data(newer: Split, evaluated: Split) -> Iterator[str]:
    """Yield a sentence if the newer data has too few ids in common with the evaluated data, or lacks a column."""
    users, items = _overlap(newer.user_ids, evaluated.user_ids), _overlap(newer.item_ids, evaluated.item_ids)
    if max(users, items) < MIN_SHARED_IDS:
        yield (
            f"It shares {users:.1%} of its users and {items:.1%} of its items with the evaluated "
            f"{evaluated.info.dataset}, so it is probably another dataset, or its columns are mixed up."
        )
    if missing := sorted(_column_descriptions(evaluated) - _column_descriptions(newer)):
        yield (
            f"The evaluated data had {', '.join(missing)}, which {newer.info.dataset} lacks, so this would not be the "
            "evaluated model. Give --dataset a dataset YAML that has them."
        )


def _overlap(ids: Ids, others: Ids) -> float:
    """Return the common ids as a share of the smaller set, since a newer log may be far longer or far shorter."""
    return len(ids.index.intersection(others.index)) / min(len(ids), len(others))


def _column_descriptions(split: Split) -> set[str]:
    """Return the optional columns that a split has, in words for a message, such as "ratings"."""
    kinds = {"rating": "ratings", "timestamp": "times"}
    sides = {"user": split.users, "item": split.items}
    return {kind for column, kind in kinds.items() if column in split.parts["train"]} | {
        f"the {side} feature '{name}'" for side, table in sides.items() for name in table.frame
    }
