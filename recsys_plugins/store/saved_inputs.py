"""The files and tables that an experiment's commands read, saved so that no later output replaces them."""

from os.path import normpath, relpath
from pathlib import Path

from recsys_plugins.inputs import Inputs, current_inputs
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.documents import read_document, write_document

INPUTS_FOLDER = "inputs"


def save_inputs(experiment: Path) -> None:
    """Save what the running command has read. Each set has a separate file, so commands can run at the same time."""
    inputs = current_inputs()
    content = {"experiment": str(experiment), "files": sorted(map(str, inputs.files)), "tables": sorted(inputs.tables)}
    path = experiment / INPUTS_FOLDER / f"{fingerprint(content)}.json"
    if (inputs.files or inputs.tables) and not path.exists():
        write_document(path, content)


def load_inputs(experiment: Path) -> Inputs:
    """Return all that was saved. Each file has two paths: where it was, and where it is if the project has moved."""
    inputs = Inputs()
    for content in map(read_document, experiment.glob(f"{INPUTS_FOLDER}/*.json")):
        for file in content["files"]:
            inputs.files.update([Path(file), Path(normpath(experiment / relpath(file, content["experiment"])))])
        inputs.tables.update(map(tuple, content["tables"]))
    return inputs
