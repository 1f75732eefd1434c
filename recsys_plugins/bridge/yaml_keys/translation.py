"""The keys of RecBole's files, and a record of what became of each."""

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Translation:
    """Keys leave `pending` as they are dealt with.

    Attributes:
        pending: RecBole's keys and values that nothing has taken yet.
        settings: What they became, under the keys of `--set`.
        lines: For the user, what each key became.
        idle: Keys that have no effect here.
        refused: Keys that would change the result and have no equivalent, each with the reason.
    """

    pending: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    idle: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)

    def take(self, key: str, default: Any = None) -> Any:
        """The key's value. A key that is present but empty has no effect."""
        if key in self.pending and self.pending[key] is None:
            self.idle.append(key)
        value = self.pending.pop(key, None)
        return default if value is None else value

    def became(self, key: str, settings: dict[str, Any], remark: str = "") -> None:
        self.settings |= settings
        assignments = ", ".join(f"{name}={_shown(value)}" for name, value in settings.items())
        self.lines.append(f"{key} -> {'; '.join(filter(None, [assignments, remark]))}")

    def refuse(self, key: str, reason: str) -> None:
        self.refused.append(f"{key}: {reason}")


def _shown(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value, default=str)
