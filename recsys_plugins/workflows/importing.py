"""Checks lists that another program made against the split, and saves them as a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.database import as_database
from recsys_plugins.data.names import header_names
from recsys_plugins.data.reading.columns import choose_columns
from recsys_plugins.data.reading.files import read_table
from recsys_plugins.data.reading.spec import ColumnRoles, FileFormat
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import ids, numbers
from recsys_plugins.data.split import Split
from recsys_plugins.data.stage import Stage, StageName
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.metrics import mean_metrics
from recsys_plugins.inputs import recording_inputs
from recsys_plugins.settings import Settings, validate
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.records import MAX_NAME, RunOutput, RunRecord, is_usable_name
from recsys_plugins.workflows.jobs import scopes

_SCOPE = "dataset"  # The prefix of the settings, as in `dataset.columns.score`.

ListsInput: TypeAlias = Path | str | pd.DataFrame


class ListColumns(Settings):
    user: str | None = None
    item: str | None = None
    rank: str | None = None
    score: str | None = None


class ListFormat(FileFormat):
    columns: ListColumns = ListColumns()


@recording_inputs()
def import_lists(
    experiment: Experiment,
    name: str,
    test: ListsInput,
    valid: ListsInput | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Save another program's lists as a run of `experiment`, as `recsys import-lists` does.

    Args:
        experiment: The experiment whose split the lists were made from.
        name: The run's name in tables.
        test: The lists for the test set: a DataFrame or file with a user, an item, and a rank or a score in each row.
        valid: The lists for the validation set, in the same form. They are needed to mix the run into a hybrid.
        settings: How to read the files, such as `{"dataset.columns.score": "prediction"}`.

    Returns:
        The saved run, with its metrics.
    """
    name, split = name.strip(), experiment.split
    _check_name(experiment, name)
    by_scope = scopes(settings or {})
    if others := sorted(by_scope.keys() - {_SCOPE}):
        raise unknown("prefix of a setting", others[0], [_SCOPE])
    list_format = validate(ListFormat, by_scope.get(_SCOPE, {}), _SCOPE)

    sources: dict[StageName, ListsInput | None] = {"valid": valid, "test": test}
    lists = {stage: Lists.empty(split.list_ids(stage).size, 1) for stage in sources}
    metrics: dict[str, Any] = {"valid": {}}
    notes = ["imported, so what it was trained on is unchecked."]
    for stage, source in sources.items():
        if source is not None:
            lists[stage], stage_notes = _read_lists(source, list_format, split, split.stage(stage))
            metrics[stage] = mean_metrics(lists[stage], split.stage(stage), split.protocol.topk)
            notes += stage_notes
    record = RunRecord(model=name, kind="imported", settings={}, seconds=0, notes=notes, **metrics)
    return experiment.save(RunOutput(record, lists["valid"], lists["test"]))


def _check_name(experiment: Experiment, name: str) -> None:
    if not is_usable_name(name):
        raise UserError(f"Name the lists in 1 to {MAX_NAME} printable characters, not like a hybrid or a model's file.")
    for run in experiment.current().values():
        if run.model.lower() == name.lower() and run.kind == "model":
            raise UserError(f"{run.model} was trained here, and these lists would hide it. Give them another name.")


def _read_lists(source: ListsInput, list_format: ListFormat, split: Split, stage: Stage) -> tuple[Lists, list[str]]:
    """Read and check one stage's lists, without the items that their users have seen. Return them with any notes."""
    known = header_names([*list_format.columns.model_dump().values(), "rank"])
    file = source if isinstance(source, pd.DataFrame) else as_database(source) or Path(source).expanduser()
    table = read_table(file, list_format, known, _SCOPE)
    named = list_format.columns.model_dump(include={"user", "item"}, exclude_none=True)
    _, columns = choose_columns(table, ColumnRoles(**named, rating=None, time=None))
    if table.frame.empty:
        raise UserError(f"{table.name} has column names but no rows.")

    rows = pd.DataFrame(index=table.frame.index)
    for role, catalogue in {"user": split.list_ids(stage.name), "item": split.item_ids}.items():
        rows[role] = catalogue.numbers(ids(table, columns[role]))
        advice = "Make the lists from this experiment's split/train.parquet, with the ids that it holds."
        if split.grades_clicks and role == "user":
            advice = f"Give a list for each graded click, under its user_id in split/{stage.name}.parquet."
        table.refuse(columns[role], rows[role] == 0, f"is not among the {role}s of this split. {advice}")
    table.refuse(columns["item"], rows.duplicated(), "is in this user's list twice. Keep one row.")
    rows = _sorted_best_first(rows, table, list_format.columns)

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
    table.refuse(columns["item"], pd.Series(~(allowed | seen), rows.index), f"is not a candidate. Rank only {rule}.")

    rows = rows[~seen]
    rows = rows.assign(rank=rows.groupby("user").cumcount() + 1)
    lists = Lists.from_frames([rows[rows["rank"] <= split.protocol.list_depth]], len(stage.history))
    stage_notes = []
    if seen.any():
        stage_notes.append(f"{seen.sum():,} items that their users had seen were taken out of its {stage.name} lists.")
    if missing := np.count_nonzero(lists.items[stage.evaluated, 0] == 0):
        who = "clicks, which" if split.grades_clicks else "users, who"
        stage_notes.append(f"has no {stage.name} list for {missing:,} {who} count as misses.")
    return lists, stage_notes


def _sorted_best_first(rows: pd.DataFrame, table: RawTable, given: ListColumns) -> pd.DataFrame:
    """Return the rows sorted by user and then best first, each with a score. Ranks take precedence over scores."""
    columns = {}
    for role in ("rank", "score"):
        if (name := getattr(given, role)) or table.named(role):
            columns[role] = table.find(name or role, f"{_SCOPE}.columns.{role}")
            rows = rows.assign(**{role: numbers(table, columns[role], "Correct it.")})
            table.refuse(columns[role], rows[role].isna(), f"is not a {role}. Fill it in or remove the row.")
    if not columns:
        raise UserError(
            f"{table.name} needs a column 'rank' or 'score'. {table.listing()} "
            f"Name one with --set {_SCOPE}.columns.rank=NAME or --set {_SCOPE}.columns.score=NAME."
        )
    if "rank" not in rows:
        # Ties are broken by item number, as everywhere else, because the rows' order might favour the held-out item.
        return rows.sort_values(["user", "score", "item"], ascending=[True, False, True])

    rows = rows.sort_values(["user", "rank"])
    places = rows.groupby("user").cumcount()
    first = int(rows["rank"].min() > 0)
    table.refuse(columns["rank"], rows["rank"] != places + first, f"is out of sequence. Number each list from {first}.")
    # A hybrid takes a higher score as better. Scores that grow with the rank, such as distances, are replaced.
    if "score" not in rows or (rows.groupby("user")["score"].diff() > 0).any():
        return rows.assign(score=1 / (places + 1))
    return rows
