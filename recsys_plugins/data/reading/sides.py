"""The table that describes users or items."""

import numpy as np
import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.features import FeatureColumns, FeatureTable
from recsys_plugins.data.reading.columns import choose_columns, usual_columns
from recsys_plugins.data.reading.names import TITLE_NAMES, TOTAL_NAMES, header_names, plain, untyped
from recsys_plugins.data.reading.publishers import Opened, open_table
from recsys_plugins.data.reading.spec import DatasetSpec, FileFormat, SideFile
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import as_text, composed, ids, numbers, texts
from recsys_plugins.errors import UserError


def read_side(role: str, spec: DatasetSpec, interactions: list[Opened], active: pd.Index) -> FeatureTable:
    """The features of the `active` users or items and, from a file of items, of those without interactions too."""
    side: SideFile | None = getattr(spec, f"{role}s")
    if side is None:
        return FeatureTable()
    scope = f"dataset.{role}s"
    tables = [table for table, _ in interactions if len(table.frame)]
    id_columns = [choose_columns(table, spec.columns)[1][role] for table in tables]
    if side.file is None:
        published = interactions[0][1]
        id_columns = [table.find(side.id, f"{scope}.id") for table in tables] if side.id else id_columns
    else:
        known = header_names([side.id, id_columns[0], *_names(side)])
        table, published = open_table(side.file, _format(side, spec), known, scope)
        tables, id_columns = [table], [_id_column(table, role, side.id, id_columns[0], active)]
    wanted = side if _names(side) else published.features or _evident_features(tables[0], id_columns[0], scope)
    if both := sorted(set(wanted.numeric) & {*wanted.text, *wanted.categorical, *wanted.multi_valued}):
        raise UserError(f"{scope} lists '{both[0]}' as numeric and as something else. Choose one.")

    def features_in(table: RawTable, id_column: str) -> pd.DataFrame:
        owners = ids(table, id_column)
        kept = owners.isin(active)
        if role == "item" and side.file is not None:
            kept |= owners.notna() & ~owners.astype("str").str.lower().str.replace(" ", "").isin(TOTAL_NAMES)
        table, owners, features = table.where(kept), owners[kept], {}
        for name in _names(wanted):
            column = table.find(name, scope)
            if name in wanted.numeric:
                features[untyped(name)] = numbers(table, column, needed=owners.isin(active))
            else:
                features[untyped(name)] = _text(table, column, wanted, name)
        return pd.DataFrame(features, owners.index).set_axis(pd.Index(owners.astype("str"), name=f"{role}_id"))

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


def _most_frequent(values: pd.Series) -> pd.Series:
    """By id. The lowest of equally frequent values wins, so the order of the rows does not matter."""
    counts = pd.DataFrame({"id": values.index, "value": values.array}).groupby(["id", "value"]).size()
    ranked = counts.sort_values(ascending=False, kind="stable").index.to_frame(index=False)
    return ranked.drop_duplicates("id").set_index("id")["value"]


def _format(side: SideFile, spec: DatasetSpec) -> FileFormat:
    shared = spec.model_dump(include={"encoding", "decimal"}, exclude_none=True)
    return FileFormat(**shared | side.model_dump(include=set(FileFormat.model_fields), exclude_unset=True))


def _names(columns: FeatureColumns) -> list[str]:
    return [*columns.text, *columns.categorical, *columns.multi_valued, *columns.numeric]


def _text(table: RawTable, column: str, wanted: FeatureColumns, name: str) -> pd.Series:
    cells = table.frame[column]
    if name in wanted.multi_valued and cells.dtype == object:
        # Parquet and DataFrames may hold real lists.
        join = wanted.multi_valued[name].join
        cells = cells.map(lambda cell: join(map(str, cell)) if isinstance(cell, list | np.ndarray) else cell)
    return composed(as_text(cells))


def _id_column(table: RawTable, role: str, given: str | None, in_interactions: str, active: pd.Index) -> str:
    if given:
        return table.find(given, f"{table.scope}.id")
    same = [] if in_interactions.isdigit() else table.named(in_interactions)
    usual = [name for name in usual_columns(table, role, []) if plain(name) not in TITLE_NAMES]
    choices = [names for names in (same, usual, table.named("id"), table.names[: table.header is False]) if names]
    # Under the interactions' name for the id, such as `product`, this table may hold a title.
    joining = [names for names in choices if any(len(active.intersection(texts(table, n))) for n in names)]
    found = next(iter(joining or choices), [])
    if len(found) != 1:
        raise UserError(
            f"It is not clear which column of {table.name} is the {role}'s id. {table.listing()} "
            f"Use --set {table.scope}.id=NAME."
        )
    return found[0]


def _evident_features(table: RawTable, id_column: str, scope: str) -> FeatureColumns:
    """Where the dataset names no features: a title, and whatever RecBole's header gives a type."""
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
    if unused := [name for name in names if name not in _names(features)]:
        logger.info(
            f"{table.name}: to use {', '.join(map(repr, unused))}, list them under {scope}.text, "
            ".categorical, .multi_valued or .numeric."
        )
    return features
