"""Read side information, which is the features of users or of items."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.data.names import LINE_TITLE_NAMES, TITLE_NAMES, TOTAL_NAMES, header_names, plain, untyped
from recsys_plugins.data.reading.columns import choose_columns, usual_columns
from recsys_plugins.data.reading.publishers import open_table
from recsys_plugins.data.reading.spec import DatasetSpec, FileFormat, SideFile
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import as_text, composed, ids, numbers, texts
from recsys_plugins.errors import UserError

_ROWS_COMPARED = 20_000
# A column is the items' title if at least this share of an item's further rows repeat a value that it had before.
_SHARE_OF_SAME_TITLES = 0.8


def read_side(role: str, spec: DatasetSpec, interactions: list[RawTable], active: pd.Index) -> FeatureTable:
    """Read the features of the users or of the items.

    Args:
        role: "user" or "item".
        spec: The dataset's settings.
        interactions: The tables of interactions. The features are read from them if the settings name no other file.
        active: The ids that have interactions.

    Returns:
        The features of the `active` ids. A separate file of items also contributes its items without interactions.
    """
    side: SideFile | None = getattr(spec, f"{role}s")
    if side is None and role == "item" and spec.layout == "rows":
        side = _titles_in_lines(interactions, spec)
    if side is None:
        return FeatureTable()
    scope = f"dataset.{role}s"
    tables = [table for table in interactions if len(table.frame)]
    id_columns = [choose_columns(table, spec.columns)[1][role] for table in tables]
    if side.file is None:
        id_columns = [table.find(side.id, f"{scope}.id") for table in tables] if side.id else id_columns
    else:
        known = header_names([side.id, id_columns[0], *_feature_names(side)])
        table = open_table(side.file, _side_format(side, spec), known, scope)
        tables, id_columns = [table], [_id_column(table, role, side.id, id_columns[0], active)]
    wanted = side if _feature_names(side) else _default_features(tables[0], id_columns[0], scope)
    if both := sorted(set(wanted.numeric) & {*wanted.text, *wanted.categorical, *wanted.multi_valued}):
        raise UserError(f"{scope} lists '{both[0]}' as numeric and as something else. Choose one.")

    def features_in(table: RawTable, id_column: str) -> pd.DataFrame:
        """Return the wanted features in one table, indexed by id."""
        row_ids = ids(table, id_column)
        kept = row_ids.isin(active)
        if role == "item" and side.file is not None:
            kept |= row_ids.notna() & ~row_ids.astype("str").str.lower().str.replace(" ", "").isin(TOTAL_NAMES)
        table, row_ids, features = table.where(kept), row_ids[kept], {}
        for name in _feature_names(wanted):
            column = table.find(name, scope)
            if name in wanted.numeric:
                features[untyped(name)] = numbers(table, column, needed=row_ids.isin(active))
            else:
                features[untyped(name)] = _feature_text(table, column, wanted, name)
        return pd.DataFrame(features, row_ids.index).set_axis(pd.Index(row_ids.astype("str"), name=f"{role}_id"))

    table, frame = tables[0], pd.concat(map(features_in, tables, id_columns))
    if not frame.index.is_unique:
        logger.info(f"{table.name} has several rows for some {role}s. Each feature takes its most frequent value.")
        frame = pd.DataFrame({name: _most_frequent(frame[name]) for name in frame}, frame.index.unique())
    if frame.shape[1] and len(undescribed := active.difference(frame.index)):
        logger.info(
            f"{table.name} describes {len(active) - len(undescribed):,} of {len(active):,} {role}s. The others, "
            f"such as {undescribed[0]!r}, keep their interactions."
        )
    columns = FeatureColumns(
        text=list(map(untyped, wanted.text)),
        categorical=list(map(untyped, wanted.categorical)),
        multi_valued={untyped(name): separator for name, separator in wanted.multi_valued.items()},
        numeric=list(map(untyped, wanted.numeric)),
    )
    return FeatureTable(columns, frame)


def _titles_in_lines(interactions: list[RawTable], spec: DatasetSpec) -> SideFile | None:
    """Return the settings that take the items' titles from the interactions, if all their tables have such a column.

    The name alone does not decide it, since `name` may be the customer's, and `title` that of a review.
    """
    tables = [table for table in interactions if len(table.frame)]
    first = replace(tables[0], frame=tables[0].frame.head(_ROWS_COMPARED))
    chosen = choose_columns(tables[0], spec.columns)[1]
    for name in LINE_TITLE_NAMES:
        if (
            all(len(table.named(name)) == 1 for table in tables)
            and (column := first.named(name)[0]) not in chosen.values()
        ):
            rows = pd.DataFrame({"item": texts(first, chosen["item"]), "title": texts(first, column)}).dropna()
            same_item, same_title = rows.duplicated("item").sum(), rows.duplicated().sum()
            if rows["title"].nunique() > rows["item"].nunique() / 2 and same_title >= _SHARE_OF_SAME_TITLES * same_item:
                logger.info(f"The items' titles are taken from '{column}'.")
                return SideFile(text=[column])
    return None


def _most_frequent(values: pd.Series) -> pd.Series:
    """Return the most frequent value for each id in the index. The lowest wins a tie, whatever the order of rows."""
    counts = pd.DataFrame({"id": values.index, "value": values.array}).groupby(["id", "value"]).size()
    ranked = counts.sort_values(ascending=False, kind="stable").index.to_frame(index=False)
    return ranked.drop_duplicates("id").set_index("id")["value"]


def _side_format(side: SideFile, spec: DatasetSpec) -> FileFormat:
    """Return the format of a file of features. It inherits the dataset's encoding and decimal mark."""
    shared = spec.model_dump(include={"encoding", "decimal"}, exclude_none=True)
    return FileFormat(**shared | side.model_dump(include=set(FileFormat.model_fields), exclude_unset=True))


def _feature_names(columns: FeatureColumns) -> list[str]:
    """Return the names of the feature columns of all kinds."""
    return [*columns.text, *columns.categorical, *columns.multi_valued, *columns.numeric]


def _feature_text(table: RawTable, column: str, wanted: FeatureColumns, name: str) -> pd.Series:
    """Return the cells of the feature `name`, which is in `column`, as text."""
    cells = table.frame[column]
    if name in wanted.multi_valued and cells.dtype == object:
        # Parquet and DataFrames may hold real lists.
        join = wanted.multi_valued[name].join
        cells = cells.map(lambda cell: join(map(str, cell)) if isinstance(cell, list | np.ndarray) else cell)
    return composed(as_text(cells))


def _id_column(table: RawTable, role: str, given: str | None, in_interactions: str, active: pd.Index) -> str:
    """Find the column of a table of features that holds the ids.

    Args:
        table: The table of features.
        role: "user" or "item".
        given: The column that the user named, if any.
        in_interactions: The name of the id column in the table of interactions.
        active: The ids that have interactions. A column that holds some of them is preferred.
    """
    if given:
        return table.find(given, f"{table.scope}.id")
    same = [] if in_interactions.isdigit() else table.named(in_interactions)
    usual = [name for name in usual_columns(table, role, []) if plain(name) not in TITLE_NAMES]
    choices = [names for names in (same, usual, table.named("id"), table.names[: table.header is False]) if names]
    # A matching name is not enough: `product` may hold ids in the interactions, but titles in this table.
    joining = [names for names in choices if any(len(active.intersection(texts(table, n))) for n in names)]
    found = next(iter(joining or choices), [])
    if len(found) != 1:
        raise UserError(
            f"It is not clear which column of {table.name} is the {role}'s id. {table.listing()} "
            f"Use --set {table.scope}.id=NAME."
        )
    return found[0]


def _default_features(table: RawTable, id_column: str, scope: str) -> FeatureColumns:
    """Choose the features of a table for which the user listed none.

    A published file has a fixed choice. In other files, titles are used, and the columns that have a type in a RecBole
    header.
    """
    if table.default_features:
        return table.default_features
    names = [name for name in table.names if name != id_column]
    titles = sorted((name for name in names if plain(name) in TITLE_NAMES), key=lambda n: plain(n) == "description")

    def typed(kind: str) -> list[str]:
        return [name for name in names if name.lower().endswith(f":{kind}") and name not in titles]

    features = FeatureColumns(
        text=titles + typed("token_seq"),
        categorical=typed("token"),
        multi_valued=dict.fromkeys(typed("token_seq"), " "),
        numeric=typed("float"),
    )
    if unused := [name for name in names if name not in _feature_names(features)]:
        logger.info(
            f"{table.name}: to use {', '.join(map(repr, unused))}, list them under {scope}.text, "
            ".categorical, .multi_valued or .numeric."
        )
    return features
