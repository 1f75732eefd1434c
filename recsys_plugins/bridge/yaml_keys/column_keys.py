"""RecBole's keys that say which columns are loaded, and what they mean."""

from typing import Any

from recsys_plugins.bridge.yaml_keys.file_keys import AtomicFiles
from recsys_plugins.bridge.yaml_keys.translation import Translation
from recsys_plugins.data.names import TITLE_NAMES, plain
from recsys_plugins.data.reading.spec import ID_COLUMNS, ColumnRoles
from recsys_plugins.errors import UserError
from recsys_plugins.settings import as_list

_FIELD_KEYS = {"user": "USER_ID_FIELD", "item": "ITEM_ID_FIELD", "rating": "RATING_FIELD", "time": "TIME_FIELD"}
_SELECTION_KEYS = ("load_col", "unload_col", "unused_col")


class Columns:
    """The columns of a dataset as RecBole sees them. In the methods, `file` is `inter`, `user` or `item`.

    Attributes:
        fields: RecBole's field name for each of the roles `user`, `item`, `rating` and `time`, or "" for none.
        is_chosen: Whether the user's file has `load_col`. Otherwise RecBole's default applies.
    """

    def __init__(self, translation: Translation, files: AtomicFiles) -> None:
        self.files = files
        self.fields = {role: str(translation.take(key) or "") for role, key in _FIELD_KEYS.items()}
        self.is_chosen = translation.is_in_file("load_col")
        self._selections = {key: translation.take(key) for key in _SELECTION_KEYS}
        for key, value in self._selections.items():
            if not isinstance(value, dict | None):
                raise UserError(f"{key} must list columns by file, as in {key}: {{inter: [user_id, item_id]}}.")
        if others := sorted(set(self._selections["load_col"] or {}) - {"inter", *ID_COLUMNS}):
            translation.add_remark("load_col", f"{', '.join(others)} not read, since no model here uses those files")

    def is_loaded(self, file: str, column: str) -> bool:
        """Return whether RecBole reads this column. It can then order and filter rows."""
        types = self.files.read_types(file)
        if not column or (types and column not in types) or column in self._listed("unload_col", file):
            return False
        if not self.is_chosen and file == "inter" and column in self.fields.values():
            # RecBole's default leaves out ratings and times, and then fails wherever a split or a model needs them.
            return True
        loaded = self._listed("load_col", file)
        return self._selections["load_col"] is None or loaded == ["*"] or column in loaded

    def is_used(self, file: str, column: str) -> bool:
        """Return whether RecBole gives this column to models. It drops those in `unused_col` after the split."""
        return self.is_loaded(file, column) and column not in self._listed("unused_col", file)

    def leaves_out_some(self, file: str) -> bool:
        """Return whether `unload_col` or `unused_col` names a column of this file."""
        return bool(self._listed("unload_col", file) or self._listed("unused_col", file))

    def _listed(self, key: str, file: str) -> list[str]:
        return [str(name) for name in as_list((self._selections[key] or {}).get(file) or [])]


def translate_columns(translation: Translation, files: AtomicFiles, models_read_features: bool) -> Columns:
    """Translate the field names and the keys that select columns.

    Args:
        translation: The translation so far.
        files: The dataset's atomic files.
        models_read_features: Whether one of RecBole's models that read features is to run. Only those would notice
            that RecBole's default `load_col` leaves features out, so other runs keep them for our plugins.
    """
    columns, types = Columns(translation, files), files.read_types("inter")
    _translate_roles(translation, columns)
    separator = translation.take("seq_separator") or " "
    numeric = as_list(translation.take("numerical_features") or [])
    for role in ID_COLUMNS:
        if columns.is_chosen or columns.leaves_out_some(role) or (types and models_read_features):
            _translate_features(translation, columns, role, separator, numeric)

    history = columns.fields["item"] + str(translation.take("LIST_SUFFIX"))
    if translation.has_given_split and types.get(history) == "token_seq":
        _translate_sessions(translation, history, separator)
    return columns


def _translate_roles(translation: Translation, columns: Columns) -> None:
    """Give each role the column that RecBole's field names give it, or none."""
    types = columns.files.read_types("inter")
    if types or columns.is_chosen:
        # RecBole has no such roles, so no column is recognised as one.
        other_roles = ColumnRoles.model_fields.keys() - _FIELD_KEYS.keys()
        translation.settings |= {f"dataset.columns.{role}": "none" for role in sorted(other_roles)}
    for role, key in _FIELD_KEYS.items():
        name, setting = columns.fields[role], f"dataset.columns.{role}"
        # The time orders the rows even if it is kept from the models.
        is_read = columns.is_used("inter", name) if role == "rating" else columns.is_loaded("inter", name)
        if role not in ID_COLUMNS and not is_read:
            translation.add_settings(key, {setting: "none"}, "no such column is loaded and used")
        elif translation.is_in_file(key) and name:
            translation.add_settings(key, {setting: name})
        elif name in types:
            translation.settings[setting] = name
    if columns.is_loaded("inter", time := columns.fields["time"]) and not columns.is_used("inter", time):
        translation.add_remark("unused_col", f"{time} still orders the rows, as in RecBole")


def _translate_features(
    translation: Translation, columns: Columns, role: str, separator: str, numeric: list[str]
) -> None:
    """Translate the used columns of the user or the item file, as `role` says, into feature settings.

    `separator` divides the values of a `token_seq` column. A float column is a feature only if it is in `numeric`.
    """
    scope, types, id_field = f"dataset.{role}s", columns.files.read_types(role), columns.fields[role]
    used = {
        name: type_name
        for name, type_name in types.items()
        if name != id_field and columns.is_used(role, name)
        if type_name.startswith("token") or (type_name == "float" and name in numeric)
    }
    if not used:
        # A dataset in another form keeps its features, unless `load_col` leaves their file out.
        if types or (columns.is_chosen and not columns.is_loaded(role, id_field)):
            translation.add_settings("load_col", {scope: None})
        return

    def of_type(type_name: str) -> list[str]:
        return [name for name in used if used[name] == type_name]

    titles = [name for name in used if plain(name) in TITLE_NAMES and used[name] != "float"]
    features: dict[str, Any] = {
        "text": titles + [name for name in of_type("token_seq") if name not in titles],
        "categorical": of_type("token"),
        "multi_valued": dict.fromkeys(of_type("token_seq"), separator),
        "numeric": of_type("float"),
    }
    translation.add_settings("load_col", {f"{scope}.{kind}": names for kind, names in features.items() if names})
    # With the columns named explicitly, they are read as RecBole reads them, without the cleaning of a known dataset.
    as_written = {"file": str(columns.files.find(role)), "id": id_field, "header": True, "names": list(types)}
    translation.settings |= {f"{scope}.{key}": value for key, value in (as_written | columns.files.file_format).items()}


def _translate_sessions(translation: Translation, history: str, separator: str) -> None:
    """Translate a session benchmark, in which each row has the items before its target in the column `history`."""
    if separator != " ":
        translation.add_refusal("seq_separator", f"the items in {history} must be separated by spaces")
    if as_list(translation.take("alias_of_item_id") or history) != [history]:
        translation.add_refusal("alias_of_item_id", f"only {history} can hold items")
    translation.settings |= {f"dataset.columns.{role}": "none" for role in ("rating", "time")}
    key = "alias_of_item_id" if translation.is_in_file("alias_of_item_id") else history
    settings = {"dataset.history": history, "protocol.last_click_only": True}
    translation.add_settings(key, settings, "each row is a session")
