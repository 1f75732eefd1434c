"""The record of a translation: which of RecBole's keys are still to do, and what the others mean here."""

import json
from dataclasses import dataclass, field
from typing import Any

from recsys_plugins.bridge.yaml_keys.defaults import RecBoleDefaults


@dataclass
class Translation:
    """The progress of translating a RecBole file. Problems are collected, so that one error can name them all.

    Attributes:
        untranslated: The file's keys and values that `take` has not been asked for yet.
        defaults: RecBole's values for the keys that the file leaves out.
        settings: The resulting settings, under the keys of `--set`.
        explanations: A line for the user about each translated key.
        unused_keys: The file's keys that have no effect here.
        refusals: A line for each key that would change the result and cannot be translated.
        differences: A line for each way in which we depart from RecBole on purpose.
    """

    untranslated: dict[str, Any]
    defaults: RecBoleDefaults = field(default_factory=RecBoleDefaults)
    settings: dict[str, Any] = field(default_factory=dict)
    explanations: list[str] = field(default_factory=list)
    unused_keys: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._file_keys = set(self.untranslated)

    @property
    def has_given_split(self) -> bool:
        """Whether `benchmark_filename` has been translated into the files of a split."""
        return bool(self.settings.get("dataset.test"))

    def is_in_file(self, key: str) -> bool:
        """Return whether the user's file has `key`, even if it has been translated already."""
        return key in self._file_keys

    def take(self, key: str) -> Any:
        """Return the file's value of `key`, or else RecBole's default, and count the key as translated.

        If RecBole's default differs between the models, that is recorded as a refusal.
        """
        if key in self.untranslated:
            return self.untranslated.pop(key)
        if by_model := self.defaults.conflicts.get(key):
            values = " and ".join(f"{_as_text(value)} for {model}" for model, value in by_model.items())
            self.add_refusal(key, f"it is {values}, but models share one protocol here. Set it, or run them apart")
        return self.defaults.values.get(key)

    def skip(self, *keys: str) -> None:
        """Record that those of `keys` which the file has are without effect."""
        for key in filter(self.is_in_file, keys):
            self.untranslated.pop(key, None)
            self.unused_keys.append(key)

    def add_settings(self, key: str, settings: dict[str, Any], remark: str = "") -> None:
        """Add the `settings` that `key` translates to, and tell the user of them and of an optional `remark`."""
        self.settings |= settings
        assignments = ", ".join(f"{name}={_as_text(value)}" for name, value in settings.items())
        self.add_remark(key, "; ".join(filter(None, [assignments, remark])))

    def add_remark(self, key: str, remark: str) -> None:
        """Tell the user what `key` means here."""
        self.explanations.append(f"{self._label(key)} -> {remark}")

    def add_refusal(self, key: str, reason: str) -> None:
        """Record why `key` cannot be translated. The translation goes on, and its caller raises the error."""
        self.refusals.append(f"{self._label(key)}: {reason}")

    def add_difference(self, difference: str, way_back: str) -> None:
        """Record a deliberate `difference` from RecBole, and the option that gives RecBole's way."""
        self.differences.append(f"{difference}. RecBole's way: {way_back}")

    def _label(self, key: str) -> str:
        """Return `key` for a message, with a note if its value is not the user's."""
        is_default = key in self.defaults.values and not self.is_in_file(key)
        return f"{key} (RecBole's default)" if is_default else key


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value, default=str)
