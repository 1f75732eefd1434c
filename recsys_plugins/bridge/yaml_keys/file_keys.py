"""RecBole's keys that say which files make the dataset."""

from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from recsys_plugins.bridge.yaml_keys.translation import Translation
from recsys_plugins.data.loading import DEFAULT_DATASET, DatasetSource
from recsys_plugins.data.reading.downloads import named_folder
from recsys_plugins.errors import UserError
from recsys_plugins.settings import as_list
from recsys_plugins.urls import is_url, without_passwords

_PARTS_BY_COUNT = {2: ("interactions", "test"), 3: ("interactions", "valid", "test")}


@dataclass
class AtomicFiles:
    """RecBole's "atomic" files of a dataset, such as `NAME.inter`. A dataset in another form has none.

    Attributes:
        folder: The dataset's folder, if it has one.
        file_format: The `separator` and the `encoding`, where they are not RecBole's usual ones.
        training_suffix: The suffix of the file that holds the training rows.
    """

    folder: Path | None
    file_format: dict[str, str]
    training_suffix: str = "inter"

    def find(self, kind: str) -> Path | None:
        """Return the path of the file with this suffix, such as `item`, or None. `inter` finds the training rows."""
        if self.folder is None:
            return None
        path = self.folder / f"{self.folder.resolve().name}.{self.training_suffix if kind == 'inter' else kind}"
        return path if path.is_file() else None

    def read_types(self, kind: str) -> dict[str, str]:
        """Map each column of the file that `find` returns to the type in its header, such as `token`."""
        if (path := self.find(kind)) is None:
            return {}
        with path.open("rb") as file:
            header = file.readline().decode(self.file_format.get("encoding", "utf-8"), "replace").strip("\ufeff\r\n")
        columns = header.split(self.file_format.get("separator", "\t"))
        return {name: type_name for name, _, type_name in (column.rpartition(":") for column in columns)}


def translate_source(translation: Translation, from_command: DatasetSource | None) -> DatasetSource:
    """Translate `dataset` and `data_path`, and return the dataset to load. One that the command names wins."""
    name, parent = translation.take("dataset"), translation.take("data_path")
    if from_command is not None and name is not None and str(name) != str(from_command):
        translation.add_remark("dataset", "not used, since the command names a dataset")
    from_file = from_command is None and name is not None
    source = from_command if from_command is not None else DEFAULT_DATASET if name is None else str(name)
    if parent is not None and isinstance(source, str) and not (is_url(source) or Path(source).is_absolute()):
        folder = Path(str(parent)).expanduser()
        inside = sorted({path.parent for path in folder.glob("*/*.inter")})
        if from_command is None and name is None and inside and folder / source not in inside:
            if len(inside) > 1:
                choices = ", ".join(path.name for path in inside)
                raise UserError(f"data_path holds several datasets: {choices}. Choose one with --dataset NAME.")
            source = inside[0].name
        if (folder / source).is_dir():
            translation.add_remark("data_path", f"--dataset {quote(str(folder / source))}")
            return folder / source
        if from_file and source != DEFAULT_DATASET:
            raise UserError(f"There is no folder {(folder / source).absolute()}, which data_path and dataset name.")
    if parent is not None:
        named = f" {without_passwords(source)}" if isinstance(source, str | Path) else ""
        translation.add_remark("data_path", f"not used, since it has no folder for the dataset{named}")
    if from_file:
        translation.add_remark("dataset", f"--dataset {quote(without_passwords(str(source)))}")
    return source


def translate_files(translation: Translation, source: DatasetSource) -> AtomicFiles:
    """Translate the format of the files and `benchmark_filename`, and return the atomic files of `source`."""
    file_format = {}
    for key, name, usual in (("field_separator", "separator", "\t"), ("encoding", "encoding", None)):
        if (value := translation.take(key)) not in (None, usual):
            file_format[name] = value
            translation.add_settings(key, {f"dataset.{name}": value})
    files = AtomicFiles(_find_folder(source), file_format)
    if (names := translation.take("benchmark_filename")) is None:
        if (whole := files.find("inter")) and files.find("train.inter"):
            # The folder also holds a split, which RecBole reads only if `benchmark_filename` names it.
            translation.settings |= {"dataset.interactions": str(whole), "dataset.valid": None, "dataset.test": None}
        return files
    suffixes = [f"{name}.inter" for name in as_list(names)]
    paths = [files.find(suffix) for suffix in suffixes]
    if len(paths) in _PARTS_BY_COUNT and None not in paths:
        parts = {f"dataset.{part}": str(path) for part, path in zip(_PARTS_BY_COUNT[len(paths)], paths, strict=True)}
        translation.add_settings("benchmark_filename", parts | {"dataset.valid": parts.get("dataset.valid")})
        files.training_suffix = suffixes[0]
    else:
        reason = "it must name .inter files of the dataset: train, valid and test, or train and test"
        translation.add_refusal("benchmark_filename", reason)
    return files


def _find_folder(source: DatasetSource) -> Path | None:
    """Return the folder of a dataset that is given as a folder or by a known name."""
    if not isinstance(source, str | Path) or is_url(source):
        return None
    is_name = not Path(source).exists() and str(source).isascii() and "*" not in str(source)
    path = named_folder(str(source)) if is_name else Path(source)
    return path if path.is_dir() else None
