"""The keys of RecBole's files, and a record of what became of each."""

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Translation:
    """The progress of translating a RecBole file. A key is removed from `pending` when it is translated.

    Attributes:
        pending: RecBole's keys and values that are not translated yet.
        settings: The resulting settings, under the keys of `--set`.
        lines: A line for the user about each translated key.
        idle: Keys that have no effect here.
        refused: Keys that would change the result and have no equivalent, each with the reason.
    """

    pending: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    idle: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)

    def take(self, key: str, default: Any = None) -> Any:
        """Remove `key` from `pending` and return its value, or `default` if it is missing or empty."""
        if key in self.pending and self.pending[key] is None:
            self.idle.append(key)
        value = self.pending.pop(key, None)
        return default if value is None else value

    def became(self, key: str, settings: dict[str, Any], remark: str = "") -> None:
        """Add the `settings` that `key` translates to, and a line that tells the user, with an optional `remark`."""
        self.settings |= settings
        assignments = ", ".join(f"{name}={_shown(value)}" for name, value in settings.items())
        self.lines.append(f"{key} -> {'; '.join(filter(None, [assignments, remark]))}")

    def refuse(self, key: str, reason: str) -> None:
        """Record that `key` cannot be translated, and why."""
        self.refused.append(f"{key}: {reason}")


def _shown(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value, default=str)
