"""Lists made by another program, checked against the split and saved as a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.reading.columns import choose_columns
from recsys_plugins.data.reading.files import read_table
from recsys_plugins.data.reading.names import header_names
from recsys_plugins.data.reading.spec import ColumnRoles, FileFormat
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import ids, numbers
from recsys_plugins.data.split import Split, Stage, StageName
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.metrics import mean_metrics
from recsys_plugins.settings import Settings, validate
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.records import RunOutput, RunRecord, is_hybrid_name, library_versions
from recsys_plugins.workflows.jobs import scopes

MAX_NAME = 100
_SCOPE = "dataset"  # the readers' messages name their settings by it

ListSource: TypeAlias = Path | str | pd.DataFrame


class ListColumns(Settings):
    user: str | None = None
    item: str | None = None
    rank: str | None = None
    score: str | None = None


class ListFormat(FileFormat):
    columns: ListColumns = ListColumns()


def import_lists(
    experiment: Experiment,
    name: str,
    test: ListSource,
    valid: ListSource | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Save another program's lists as a run of `experiment`, as `recsys import-lists` does.

    Args:
        experiment: The one whose split the lists were made from.
        name: What tables call the run.
        test: A DataFrame or file with a user, an item, and a rank or a score in each row.
        valid: The same for validation. Only a run that has it can be mixed.
        settings: How to read the files, such as `{"dataset.columns.score": "prediction"}`.
    """
    name, split = name.strip(), experiment.split
    _check_name(experiment, name)
    by_scope = scopes(settings or {})
    if others := sorted(by_scope.keys() - {_SCOPE}):
        raise unknown("prefix of a setting", others[0], [_SCOPE])
    form = validate(ListFormat, by_scope.get(_SCOPE, {}), _SCOPE)

    sources: dict[StageName, ListSource | None] = {"valid": valid, "test": test}
    lists = dict.fromkeys(sources, Lists.empty(split.user_ids.size, 1))
    metrics: dict[StageName, dict[str, float]] = {"valid": {}}
    notes = ["imported, so what it was trained on is unchecked."]
    for stage, source in sources.items():
        if source is not None:
            lists[stage], remarks = _read_lists(source, form, split, split.stage(stage))
            metrics[stage] = mean_metrics(lists[stage], split.stage(stage), split.protocol.topk)
            notes += remarks
    record = RunRecord(
        model=name,
        kind="imported",
        settings={},
        valid=metrics["valid"],
        test=metrics["test"],
        seconds=0,
        notes=notes,
        versions=library_versions(),
    )
    return experiment.save(RunOutput(record, lists["valid"], lists["test"]))


def _check_name(experiment: Experiment, name: str) -> None:
    if not 0 < len(name) <= MAX_NAME or not name.isprintable() or is_hybrid_name(name) or ".py:" in name:
        raise UserError(f"Name the lists in 1 to {MAX_NAME} printable characters, not like a hybrid or a model's file.")
    for run in experiment.current().values():
        if run.model.lower() == name.lower() and run.kind == "model":
            raise UserError(f"{run.model} was trained here, and these lists would hide it. Give them another name.")


def _read_lists(source: ListSource, form: ListFormat, split: Split, stage: Stage) -> tuple[Lists, list[str]]:
    known = header_names([*form.columns.model_dump().values(), "rank"])
    table = read_table(source if isinstance(source, pd.DataFrame) else Path(source).expanduser(), form, known, _SCOPE)
    named = form.columns.model_dump(include={"user", "item"}, exclude_none=True)
    _, columns = choose_columns(table, ColumnRoles(**named, rating=None, time=None))
    if table.frame.empty:
        raise UserError(f"{table.name} has column names but no rows.")

    rows = pd.DataFrame(index=table.frame.index)
    for role, catalogue in {"user": split.user_ids, "item": split.item_ids}.items():
        rows[role] = catalogue.numbers(ids(table, columns[role]))
        advice = "Make the lists from this experiment's split/train.parquet, with the ids that it holds."
        table.refuse(columns[role], rows[role] == 0, f"is no {role} of this split. {advice}")
    table.refuse(columns["item"], rows.duplicated(), "is in this user's list twice. Keep one row.")
    rows = _in_order(rows, table, form.columns)

    rows = rows[rows["user"].isin(stage.users)]
    if not rows["user"].isin(stage.evaluated).any():
        raise UserError(f"{table.name} has a list for none of the users in split/{stage.name}.parquet.")
    users, items = rows["user"].to_numpy(), rows["item"].to_numpy()
    seen = np.asarray(stage.seen[users, items]).ravel() > 0
    if stage.candidates is not None:
        allowed = np.asarray(stage.candidates[users, items]).ravel() > 0
        rule = f"the user's rows of split/{stage.name}.parquet and split/{stage.name}_negatives.parquet"
    else:
        allowed = np.ones(len(rows), bool) if stage.pool is None else stage.pool[items]
        rule = f"the items in split/{stage.name}.parquet"
    table.refuse(columns["item"], pd.Series(~(allowed | seen), rows.index), f"is no candidate. Rank only {rule}.")

    rows = rows[~seen]
    rows = rows.assign(rank=rows.groupby("user").cumcount() + 1)
    lists = Lists.from_frame(rows[rows["rank"] <= split.protocol.list_depth], split.user_ids.size)
    remarks = []
    if seen.any():
        remarks.append(f"{seen.sum():,} items that their users had seen were taken out of its {stage.name} lists.")
    if missing := np.count_nonzero(lists.items[stage.evaluated, 0] == 0):
        remarks.append(f"has no {stage.name} list for {missing:,} users, who count as misses.")
    return lists, remarks


def _in_order(rows: pd.DataFrame, table: RawTable, given: ListColumns) -> pd.DataFrame:
    """By user and best first, with a score. A rank decides where there is one."""
    columns = {}
    for role in ("rank", "score"):
        if (name := getattr(given, role)) or table.named(role):
            columns[role] = table.find(name or role, f"{_SCOPE}.columns.{role}")
            rows = rows.assign(**{role: numbers(table, columns[role], "Correct it.")})
            table.refuse(columns[role], rows[role].isna(), f"is no {role}. Fill it in or remove the row.")
    if not columns:
        raise UserError(
            f"{table.name} needs a column 'rank' or 'score'. {table.listing()} "
            f"Name one with --set {_SCOPE}.columns.rank=NAME or --set {_SCOPE}.columns.score=NAME."
        )
    if "rank" not in rows:
        # Ties go by item number as everywhere else. The order of the rows might favour the target.
        return rows.sort_values(["user", "score", "item"], ascending=[True, False, True])

    rows = rows.sort_values(["user", "rank"])
    places = rows.groupby("user").cumcount()
    first = int(rows["rank"].min() > 0)
    table.refuse(columns["rank"], rows["rank"] != places + first, f"is out of step. Count each list up from {first}.")
    # Scores that rise down a list, such as distances, would mislead a hybrid.
    if "score" not in rows or (rows.groupby("user")["score"].diff() > 0).any():
        return rows.assign(score=1 / (places + 1))
    return rows
