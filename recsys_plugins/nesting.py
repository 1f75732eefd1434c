"""The limit on how deeply YAML, JSON and settings may be nested. Without one, parsers run out of stack."""

from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np

from recsys_plugins.errors import UserError

MAX_NESTING = 32
# YAML's aliases let a few lines stand for billions of values.
MAX_VALUES = 1_000_000

_CONTAINERS = (Mapping, list, tuple)
_OTHER_BYTES = bytes(set(range(256)) - set(b'"[]{}'))


def nested_too_deeply(where: str) -> UserError:
    """Return the error for a text or a value that is over the limit. `where` names it, as a file's path does."""
    return UserError(f"{where} is nested too deeply: the limit is {MAX_NESTING} levels. Remove the extra levels.")


def require_shallow(value: Any, where: str) -> None:
    """Raise a UserError if the lists and mappings in `value` are nested too deeply, or contain themselves."""
    level, remaining = [value], MAX_VALUES
    for _ in range(MAX_NESTING + 1):
        if not (containers := [one for one in level if isinstance(one, _CONTAINERS)]):
            return
        inner = chain.from_iterable(one.values() if isinstance(one, Mapping) else one for one in containers)
        level = list(islice(inner, remaining + 1))
        if (remaining := remaining - len(level)) < 0:
            raise UserError(f"{where} holds more than the limit of {MAX_VALUES:,} values. Use fewer, or fewer aliases.")
    raise nested_too_deeply(where)


def require_shallow_json(blocks: Iterable[bytes], where: str) -> None:
    """Raise a UserError if JSON text is nested too deeply, without parsing it. Each block must hold whole lines."""
    depth = 0
    for block in blocks:
        marks = block.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _OTHER_BYTES)
        brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])  # Those inside strings are left out.
        opens = np.frombuffer(brackets.replace(b"{", b"["), np.uint8) == ord("[")
        depths = depth + np.cumsum(np.where(opens, 1, -1))
        if depths.max(initial=0) > MAX_NESTING:
            raise nested_too_deeply(where)
        depth = depths[-1] if len(depths) else depth
