"""RecBole's keys that say which files, columns and rows make the dataset."""

from pathlib import Path
from shlex import quote
from typing import Any

from recsys_plugins.bridge.yaml_keys.translation import Translation
from recsys_plugins.data.loading import DEFAULT_DATASET, DatasetSource, load_data
from recsys_plugins.data.names import TITLE_NAMES, plain
from recsys_plugins.data.reading.downloads import named_folder
from recsys_plugins.data.reading.spec import ID_COLUMNS
from recsys_plugins.errors import UserError
from recsys_plugins.settings import as_list, nest
from recsys_plugins.urls import is_url, without_passwords

# For each of RecBole's field keys, the column role that it sets here and its default in RecBole.
_FIELDS = {
    "USER_ID_FIELD": ("user", "user_id"),
    "ITEM_ID_FIELD": ("item", "item_id"),
    "RATING_FIELD": ("rating", "rating"),
    "TIME_FIELD": ("time", "timestamp"),
}
_ROW_KEYS = ("val_interval", "user_inter_num_interval", "item_inter_num_interval", "rm_dup_inter")
_EVERY_COUNT = "[0,inf)"


class AtomicFiles:
    """Finds RecBole's "atomic" files, such as `NAME.inter`, in a dataset's folder. Other datasets have none."""

    def __init__(self, source: DatasetSource, separator: str, encoding: str) -> None:
        self.separator, self.encoding, self.folder = separator, encoding, None
        if isinstance(source, str | Path) and not is_url(source):
            known = not Path(source).exists() and str(source).isascii() and "*" not in str(source)
            self.folder = named_folder(str(source)) if known else Path(source)

    def path(self, suffix: str) -> Path | None:
        """Return the path of the file with this suffix, such as `inter` or `item`, or None if there is none."""
        if self.folder is None or not self.folder.is_dir():
            return None
        path = self.folder / f"{self.folder.resolve().name}.{suffix}"
        return path if path.is_file() else None

    def types(self, suffix: str) -> dict[str, str]:
        """Map each column of the file with this suffix to the type in its header, such as `token`."""
        if (path := self.path(suffix)) is None:
            return {}
        with path.open("rb") as file:
            header = file.readline().decode(self.encoding, "replace").strip("\ufeff\r\n")
        return {name: kind for name, _, kind in (column.rpartition(":") for column in header.split(self.separator))}


def translate_data(keys: Translation, given: DatasetSource | None) -> DatasetSource:
    """Translate the keys that describe the data, and return the dataset.

    `given` is the dataset that the command names, if any. It takes precedence over the one in the YAML file.
    """
    source = _source(keys, given)
    separator, encoding = keys.take("field_separator", "\t"), keys.take("encoding")
    files = AtomicFiles(source, separator, encoding or "utf-8")
    form = {"separator": separator} if separator != "\t" else {}
    if form := form | ({"encoding": encoding} if encoding else {}):
        keys.became("field_separator, encoding", {f"dataset.{name}": value for name, value in form.items()})
    inter = _given_split(keys, files)
    selection = _ColumnSelection(keys)
    fields = _columns(keys, selection, files.types(inter))
    for role in ID_COLUMNS:
        _features(keys, selection, files, role, fields[role], form)
    keys.take("seq_separator")
    _rows(keys, files, source, inter)
    return source


def _source(keys: Translation, given: DatasetSource | None) -> DatasetSource:
    """Translate `dataset` and `data_path`, and return the dataset to load."""
    name, parent = keys.take("dataset"), keys.take("data_path")
    if given is not None and name is not None and str(name) != str(given):
        keys.became("dataset", {}, "not used, since the command names a dataset")
    from_file = given is None and name is not None
    source = given if given is not None else DEFAULT_DATASET if name is None else str(name)
    if parent is not None and isinstance(source, str) and not (is_url(source) or Path(source).is_absolute()):
        folder = Path(str(parent)).expanduser()
        inside = sorted({path.parent for path in folder.glob("*/*.inter")})
        if given is None and name is None and inside and folder / source not in inside:
            if len(inside) > 1:
                choices = ", ".join(path.name for path in inside)
                raise UserError(f"data_path holds several datasets: {choices}. Choose one with --dataset NAME.")
            source = inside[0].name
        if (folder / source).is_dir():
            keys.became("data_path", {}, f"--dataset {quote(str(folder / source))}")
            return folder / source
        if from_file and source != DEFAULT_DATASET:
            raise UserError(f"There is no folder {(folder / source).absolute()}, which data_path and dataset name.")
    if parent is not None:
        named = f" {without_passwords(source)}" if isinstance(source, str | Path) else ""
        keys.became("data_path", {}, f"not used, since it has no folder for the dataset{named}")
    if from_file:
        keys.became("dataset", {}, f"--dataset {quote(without_passwords(str(source)))}")
    return source


def _given_split(keys: Translation, files: AtomicFiles) -> str:
    """Translate `benchmark_filename`, and return the suffix of the file that holds the training rows."""
    if (names := keys.take("benchmark_filename")) is None:
        return "inter"
    paths = [files.path(f"{name}.inter") for name in as_list(names)]
    if len(paths) != 3 or None in paths:
        keys.refuse("benchmark_filename", "it must name three .inter files of the dataset: train, valid and test")
        return "inter"
    parts = ("dataset.interactions", "dataset.valid", "dataset.test")
    keys.became("benchmark_filename", {part: str(path) for part, path in zip(parts, paths, strict=True)})
    # RecBole ignores the row filters when the split is given as files.
    keys.idle += [key for key in _ROW_KEYS if keys.pending.pop(key, None) is not None]
    return f"{names[0]}.inter"


class _ColumnSelection:
    """The columns that RecBole would give a model, according to `load_col`, `unload_col` and `unused_col`."""

    def __init__(self, keys: Translation) -> None:
        taken = {key: keys.take(key) for key in ("load_col", "unload_col", "unused_col")}
        self.name = ", ".join(key for key, value in taken.items() if value is not None)
        for key, value in taken.items():
            if not isinstance(value, dict | None):
                raise UserError(f"{key} must list columns by file, as in {key}: {{inter: [user_id, item_id]}}.")
        self.listed, self.left_out = taken["load_col"], [taken["unload_col"] or {}, taken["unused_col"] or {}]
        if others := sorted(set(self.listed or {}) - {"inter", *ID_COLUMNS}):
            keys.became(f"load_col: {', '.join(others)}", {}, "not read, since no model here uses those files")

    def has(self, file: str, column: str) -> bool:
        """Return whether this column of `file`, which is `inter`, `user` or `item`, is selected."""
        listed = "*" if self.listed is None else self.listed.get(file) or []
        unloaded = any(column in as_list(columns.get(file)) for columns in self.left_out)
        return (listed == "*" or column in as_list(listed)) and not unloaded


def _columns(keys: Translation, selection: _ColumnSelection, types: dict[str, str]) -> dict[str, str]:
    """Translate the field names and `threshold`. Return RecBole's field name for each role, such as `user`."""
    fields = {}
    for key, (role, default) in _FIELDS.items():
        given = keys.take(key)
        fields[role] = name = str(given or default)
        # As in RecBole, a rating or time that the file lacks is no error.
        if role not in ID_COLUMNS and (not selection.has("inter", name) or (types and name not in types)):
            keys.became(selection.name or key, {f"dataset.columns.{role}": "none"})
        elif given is not None:
            keys.became(key, {f"dataset.columns.{role}": name})
        elif name in types:
            keys.settings[f"dataset.columns.{role}"] = name
    label = str(keys.take("LABEL_FIELD", "label"))
    if selection.name:
        keys.became(selection.name, {}, "the interactions' other columns are not used")
        keys.settings |= {
            f"dataset.columns.{role}": "none" for role in ("event", "basket", "label", "quantity", "price")
        }
    if label in types and selection.has("inter", label):
        keys.became("LABEL_FIELD", {"dataset.columns.label": label})

    if (threshold := keys.take("threshold")) is not None:
        if isinstance(threshold, dict) and len(threshold) == 1:
            ((name, lowest),) = threshold.items()
            changes = {"dataset.columns.rating": name, "dataset.columns.label": "none", "protocol.min_rating": lowest}
            keys.became("threshold", changes, "rows below it are not positives, so they are dropped")
        else:
            keys.refuse("threshold", "it must name one column, as in {rating: 4}")
    return fields


def _features(
    keys: Translation, selection: _ColumnSelection, files: AtomicFiles, role: str, id_field: str, form: dict[str, str]
) -> None:
    """Translate the selected columns of the user or item file, as `role` says, into feature settings."""
    if not selection.name:
        return
    scope, types = f"dataset.{role}s", files.types(role)
    loaded = {name: kind for name, kind in types.items() if name != id_field and selection.has(role, name)}
    loaded = {name: kind for name, kind in loaded.items() if kind != "float_seq"}
    if not loaded:
        if types or not (selection.listed is None or role in selection.listed):
            keys.became(selection.name, {scope: None})
        return

    def of_type(kind: str) -> list[str]:
        return [name for name in loaded if loaded[name] == kind]

    titles = [name for name in loaded if plain(name) in TITLE_NAMES and loaded[name] != "float"]
    columns: dict[str, Any] = {
        "text": titles + [name for name in of_type("token_seq") if name not in titles],
        "categorical": of_type("token"),
        "multi_valued": dict.fromkeys(of_type("token_seq"), keys.pending.get("seq_separator") or " "),
        "numeric": of_type("float"),
    }
    keys.became(selection.name, {f"{scope}.{kind}": names for kind, names in columns.items() if names})
    # With the columns named explicitly, they are read as RecBole reads them, without the cleaning of a known dataset.
    as_written = {"file": str(files.path(role)), "id": id_field, "header": True, "names": list(types), **form}
    keys.settings |= {f"{scope}.{name}": value for name, value in as_written.items()}


def _rows(keys: Translation, files: AtomicFiles, source: DatasetSource, inter: str) -> None:
    """Translate the keys that filter rows."""
    reading = nest(keys.settings).get("dataset", {})
    intervals, duplicates = keys.take("val_interval", {}), keys.take("rm_dup_inter")
    if not isinstance(intervals, dict):
        raise UserError("val_interval must give an interval for each column, as in val_interval: {rating: '[3,inf)'}.")
    for name, kept in intervals.items():
        if name not in files.types(inter) and any(name in files.types(role) for role in ID_COLUMNS):
            keys.refuse(f"val_interval: {name}", "only columns of the interactions file can be filtered")
        else:
            rule = {"one_of": list(map(str, kept))} if isinstance(kept, list) else {"within": kept}
            keys.became("val_interval", {f"dataset.filters.{name}": rule})
    for role in ID_COLUMNS:
        key = f"{role}_inter_num_interval"
        if (interval := keys.take(key)) == _EVERY_COUNT:
            keys.idle.append(key)
        elif interval is not None:
            counting = {"dataset.count_repeats": False} if duplicates else {}
            keys.became(key, {f"dataset.{role}_counts": interval, **counting})

    # The remaining keys have no equivalent here. They are refused only if they would change this dataset's rows.
    if duplicates == "first" and not intervals:
        keys.became("rm_dup_inter", {}, "the first row of each pair is kept, as always")
    elif duplicates is not None:
        if load_data(source, reading).events.duplicated(list(ID_COLUMNS.values())).any():
            keys.refuse("rm_dup_inter", "here the first row of a pair is kept, after the value filters")
        else:
            keys.idle.append("rm_dup_inter")
    if (described_only := keys.take("filter_inter_by_user_or_item")) is not None:
        sides = [role for role in ID_COLUMNS if described_only and reading.get(f"{role}s")]
        data = load_data(source, reading) if sides else None
        if data and any(not data.events[ID_COLUMNS[r]].isin(getattr(data, f"{r}s").frame.index).all() for r in sides):
            keys.refuse("filter_inter_by_user_or_item", "rows are kept here even if features are missing for them")
        else:
            keys.idle.append("filter_inter_by_user_or_item")
