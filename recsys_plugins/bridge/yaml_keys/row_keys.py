"""RecBole's keys that say which rows are kept. It removes duplicates, filters by value, and then filters by count."""

from typing import Any

from recsys_plugins.bridge.yaml_keys.column_keys import Columns
from recsys_plugins.bridge.yaml_keys.translation import Translation
from recsys_plugins.data.reading.spec import ID_COLUMNS
from recsys_plugins.errors import UserError

_COUNT_KEYS = {role: f"{role}_inter_num_interval" for role in ID_COLUMNS}
_EVERY_COUNT = "[0,inf)"


def translate_rows(translation: Translation, columns: Columns) -> None:
    """Translate the keys that filter rows or label them."""
    if translation.has_given_split:
        # RecBole ignores its filters when the split is given as files.
        translation.skip("rm_dup_inter", "val_interval", "filter_inter_by_user_or_item", *_COUNT_KEYS.values())
    else:
        if (kept := translation.take("rm_dup_inter")) in ("first", "last"):
            translation.add_settings("rm_dup_inter", {"dataset.deduplicate": kept})
        elif kept is not None:
            translation.add_refusal("rm_dup_inter", "it must be first or last")
        _translate_value_filters(translation, columns)
        _translate_described_only(translation, columns)
        for role, key in _COUNT_KEYS.items():
            if (interval := translation.take(key)) in (None, _EVERY_COUNT):
                translation.skip(key)
            else:
                translation.add_settings(key, {f"dataset.{role}_counts": interval})
    _translate_labels(translation, columns)


def _translate_value_filters(translation: Translation, columns: Columns) -> None:
    """Translate `val_interval`, which holds an interval for a float column and a list of values for a token column."""
    if not isinstance(intervals := translation.take("val_interval") or {}, dict):
        raise UserError("val_interval must give an interval for each column, as in val_interval: {rating: '[3,inf)'}.")
    types = columns.files.read_types("inter")
    numbers = columns.fields["rating"], columns.fields["time"]
    for name, kept in intervals.items():
        type_name = types.get(name, "float" if name in numbers else "token")
        if name not in types and any(name in columns.files.read_types(role) for role in ID_COLUMNS):
            translation.add_refusal("val_interval", f"{name} is not a column of the interactions file")
        elif type_name.endswith("_seq"):
            translation.add_refusal("val_interval", f"{name} holds sequences, which cannot be filtered")
        elif type_name == "token" and isinstance(kept, list):
            translation.add_settings("val_interval", {f"dataset.filters.{name}.one_of": list(map(str, kept))})
        else:
            # Without quotes, YAML reads the closed interval [3,5] as a list.
            interval = f"[{','.join(map(str, kept))}]" if isinstance(kept, list) else kept
            translation.add_settings("val_interval", {f"dataset.filters.{name}.within": interval})


def _translate_described_only(translation: Translation, columns: Columns) -> None:
    """Translate `filter_inter_by_user_or_item`, which drops the rows of ids that a loaded user or item file lacks."""
    key, filters = "filter_inter_by_user_or_item", dict[str, Any]()
    for role in ID_COLUMNS:
        if (file := columns.files.find(role)) and columns.is_loaded(role, id_field := columns.fields[role]):
            filters[f"dataset.filters.{id_field}.listed_in"] = str(file)
    if translation.take(key) is True and filters:
        translation.add_settings(key, filters)
    else:
        translation.skip(key)


def _translate_labels(translation: Translation, columns: Columns) -> None:
    """Translate `threshold` and `LABEL_FIELD`. When RecBole ranks items, it counts a row whatever its label."""
    threshold, label = translation.take("threshold"), str(translation.take("LABEL_FIELD"))
    if threshold is not None and not (isinstance(threshold, dict) and len(threshold) == 1):
        translation.add_refusal("threshold", "it must name one column, as in {rating: 4}")
    elif threshold is not None:
        ((name, lowest),) = threshold.items()
        remark = f"drops no row, as in RecBole's ranking. To drop rows, use val_interval: {{{name}: '[{lowest},inf)'}}"
        translation.add_remark("threshold", remark)
    elif label in columns.files.read_types("inter") and columns.is_used("inter", label):
        has_counts = any(f"dataset.{role}_counts" in translation.settings for role in ID_COLUMNS)
        if has_counts or label == columns.fields["rating"]:
            # The count filters must see the rows with label 0, and `protocol.min_rating` is applied after them.
            translation.add_settings("LABEL_FIELD", {"dataset.columns.rating": label, "protocol.min_rating": 1})
            way_back = "--set protocol.min_rating=null"
        else:
            translation.add_settings("LABEL_FIELD", {"dataset.columns.label": label})
            way_back = "--set dataset.columns.label=none"
        translation.add_difference(f"Rows whose {label} is 0 are dropped, and not taken for positives", way_back)
    else:
        translation.skip("LABEL_FIELD")
