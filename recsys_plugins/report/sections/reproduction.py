"""The report's section on how to reproduce it: the files that are needed, the commands, and the library versions."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from recsys_plugins.console import silenced
from recsys_plugins.data.database import Database
from recsys_plugins.data.reading.downloads import CHECKSUMS, DATASETS, DEFAULT_DATASET
from recsys_plugins.data.reading.folders import YAML_SUFFIXES
from recsys_plugins.data.reading.spec import read_dataset_yaml
from recsys_plugins.errors import UserError
from recsys_plugins.report.blocks import Blocks, Commands
from recsys_plugins.report.reproduction import Reproduction
from recsys_plugins.report.tables import Table, counted
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.store.experiment import Run
from recsys_plugins.urls import is_url


def blocks(view: ExperimentView) -> Blocks:
    reproduction = Reproduction(view)
    runs = [*reproduction.runs, *(point.run for sweep in view.sweeps for point in sweep.points if point.run)]
    needs = [_data_needed(view), *_code_needed(runs)]
    for study in view.studies:
        needs.append([f"{study.name}.yaml", "The study, with the datasets and settings files that it reads."])
    note = "Start in an empty folder, and put each of these files at the path that is shown."
    yield Table("needs", "What the commands need", ["", ""], needs, [note], left=2)
    text = (
        "These commands make every section again. Times and latencies will differ. "
        f"With the same data and versions, the experiment's folder is again called {view.experiment.path.name}."
    )
    yield Commands(text, reproduction.all_lines())
    for model in reproduction.unfinished_searches():
        yield (
            f"A search for {model} was stopped, or its best trial was not used. The commands leave out the trials that "
            "led to no run, because testing their best could change the winner."
        )

    models_by_versions: dict[tuple[tuple[str, str], ...], dict[str, None]] = {}
    for run in runs:
        models_by_versions.setdefault(tuple(run.record.versions.items()), {})[run.model] = None
    libraries = list(dict.fromkeys(name for run in runs for name in run.record.versions))
    rows = [[", ".join(models), *map(dict(pairs).get, libraries)] for pairs, models in models_by_versions.items()]
    yield Table("versions", "Versions", ["Models", *libraries], rows)


def _data_needed(view: ExperimentView) -> list[str]:
    """Return the table row that names the dataset and says where to get it."""
    dataset, rows = view.commands.dataset[1], counted(view.split.info.summary.rows_read, "row")
    path = Path(dataset).expanduser()
    if view.commands.origin is None:
        return [dataset, f"The data, {rows}. Where it came from is not on record: give its file to --dataset."]
    if is_url(dataset):
        return [dataset, f"The database, with {rows} of interactions. If it needs a password, add that to the URL."]
    if path.suffix.lower() in YAML_SUFFIXES:
        return [dataset, f"The data's description, with {_files_named_in(path)}: {rows} of interactions."]
    if not path.exists() and dataset.lower() == DEFAULT_DATASET:
        return [dataset, f"The data, {rows}. It comes with RecBole, so there is nothing to copy."]
    if not path.exists() and (DATASETS / dataset).is_dir():
        dataset = str(DATASETS / dataset)
    elif not path.exists() and dataset.lower() in CHECKSUMS:
        return [dataset, f"The data, {rows}. It is downloaded from GroupLens."]
    others = ", with any other file that --set dataset names" if len(view.commands.dataset) > 2 else ""
    return [dataset, f"The data, {rows}{others}."]


def _files_named_in(description: Path) -> str:
    """Return the files that a dataset YAML refers to, as text. Their paths start as that of the YAML was typed."""
    # Reading the file logs its settings as if they were in use. That would mislead, as a report uses the saved split.
    with suppress(UserError, OSError), silenced():
        return ", ".join(dict.fromkeys(map(str, _paths_in(read_dataset_yaml(description))))) or "its database"
    return "the files that it names"


def _paths_in(value: object) -> Iterator[Path]:
    """Yield every path within nested dictionaries and lists."""
    if isinstance(value, Path):
        yield value
    elif isinstance(value, Database):
        yield from _paths_in(value.location)
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(inner)


def _code_needed(runs: list[Run]) -> Iterator[list[str]]:
    """Yield a table row for each plugin that is not part of this package.

    Such a run has a digest of its code. In format version 1 it has none, but its source has the form `file:Class`.
    """
    records = (run.record for run in runs if run.record.code is not None or ":" in (run.record.source or ""))
    for source, model in {record.source or "": record.model for record in records}.items():
        yield [source, f"The code of {model}."]
