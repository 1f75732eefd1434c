"""Refuse an output that would replace an input of the running command, or of an experiment that it opened."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq

from recsys_plugins.console import silenced
from recsys_plugins.data.database import Database
from recsys_plugins.data.loading import dataset_files
from recsys_plugins.data.names import USUAL_NAMES, plain
from recsys_plugins.data.reading.downloads import DATASETS
from recsys_plugins.errors import UserError
from recsys_plugins.inputs import Inputs, current_inputs
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment
from recsys_plugins.store.origin import load_origin
from recsys_plugins.store.saved_inputs import INPUTS_FOLDER, load_inputs

_START_BYTES = 2**16
# What an experiment stores about itself. Users may keep their tables and reports beside these.
_STORED = ("split", "runs", "seeds", "sweeps", "tuning", "hybrids", "auto", "origin.json", INPUTS_FOLDER)


def require_not_input(target: Path, *experiments: Experiment) -> None:
    """Raise a UserError if `target` is an input under any name or link, or lies in a folder that is read as a whole.

    `experiments` are protected in addition to those that the running command has opened.
    """
    opened = {*current_inputs().experiments, *(experiment.path for experiment in experiments)}
    files = {file for inputs in _recorded_inputs(opened) for file in inputs.files}
    files |= {file for experiment in opened for file in _files_of(experiment)}
    resolved = target.resolve()
    for file in sorted(files):
        if _same_file(resolved, file) or (file.is_dir() and resolved.is_relative_to(file.resolve())):
            relation = f"is in {file}, which is" if file.is_dir() else "is" if resolved == file else f"is {file},"
            raise UserError(
                f"{target} {relation} an input of this command or of a saved experiment, so it is not overwritten. "
                "Name another file with --to."
            )


def require_no_interactions(target: Path) -> None:
    """Raise a UserError if `target` holds users and items. No experiment records a DataFrame's or an export's files."""
    names = set(map(plain, columns_in(target)))
    if all(any(names.intersection(tier) for tier in USUAL_NAMES[role]) for role in ("user", "item")):
        raise UserError(f"{target} holds users and items, so it is not overwritten. Name another file with --to.")


def columns_in(path: Path) -> list[str]:
    """Return the names of the columns of a Parquet or text file. A missing or damaged file, or one line, has none."""
    with suppress(OSError, ValueError):
        if path.suffix.lower() == ".parquet":
            return pq.read_schema(path).names
        if path.is_file():
            with path.open("rb") as file:
                lines = file.read(_START_BYTES).decode("utf-8-sig", "replace").splitlines()
            return re.split(r"[,;\t|]", lines[0].replace('"', "")) if len(lines) > 1 else []
    return []


def require_not_input_table(database: Database, table: str) -> None:
    """Raise a UserError if this table was read, or is named in a query that was run."""
    mention = re.compile(rf"(?<!\w){re.escape(table)}(?!\w)", re.IGNORECASE)
    for inputs in _recorded_inputs(current_inputs().experiments):
        for identity, read_from in inputs.tables:
            same_database = identity == database.identity or _same_file(Path(identity), Path(database.identity))
            if same_database and mention.search(read_from):
                raise UserError(
                    f"The table '{table}' in {database} is an input of a saved experiment, so it is not replaced. "
                    "Name another with --table."
                )


def _recorded_inputs(experiments: set[Path]) -> Iterator[Inputs]:
    """Yield the inputs of the running command, of the experiments, and of those that are saved beside them.

    The default folder of experiments is included for commands that open none, such as `evaluate`.
    """
    yield current_inputs()
    for out in {DEFAULT_OUT.resolve(), *(experiment.parent for experiment in experiments)}:
        for description in out.glob("*/split/split.json"):
            with suppress(UserError):
                yield load_inputs(description.parents[1])


def _files_of(experiment: Path) -> list[Path]:
    """Return an experiment's stored files, and the files that its dataset names now.

    The second are all that is known of an experiment from an earlier release. Its relative paths may start from the
    working directory, from the folder that holds `--out`, or from that of the named datasets.
    """
    files, starts = [experiment / name for name in _STORED], (experiment.parent.parent, DATASETS)
    files += experiment.glob("uncut-*")
    with suppress(UserError):
        if origin := load_origin(Experiment(experiment)):
            for source in {Path(origin.dataset).expanduser(), *(start / origin.dataset for start in starts)}:
                with suppress(UserError, OSError), silenced():
                    files.extend(dataset_files(source, origin.settings))
    return files


def _same_file(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return one.samefile(other)
    return False
