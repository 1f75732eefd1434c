"""Ranges of numbers, written as in mathematics and in RecBole: `[3,inf)`, or `(0,1];[4,5]` for several."""

import re
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BeforeValidator

_CLOSED = {"[]": "both", "[)": "left", "(]": "right", "()": "neither"}


def _parse(text: str) -> list[pd.Interval]:
    try:
        parts = [re.findall(r"^\s*([\[(])([^,]+),([^,]+)([\])])\s*$", part)[0] for part in text.split(";")]
        return [pd.Interval(float(low), float(high), _CLOSED[left + right]) for left, low, high, right in parts]
    except (IndexError, ValueError):
        raise ValueError("must be an interval such as '[5,inf)', or several such as '(0,1];[4,5]'") from None


def _as_written(value: Any) -> Any:
    """Without quotes, YAML reads `[5,100]` as a list."""
    return f"[{','.join(map(str, value))}]" if isinstance(value, list) else value


Intervals = Annotated[str, BeforeValidator(_as_written), AfterValidator(lambda text: _parse(text) and text)]


def within(values: np.ndarray, intervals: str) -> np.ndarray:
    """Whether each value lies in one of the intervals. NaN lies in none."""
    inside = np.zeros(len(values), bool)
    for interval in _parse(intervals):
        above = values >= interval.left if interval.closed_left else values > interval.left
        inside |= above & (values <= interval.right if interval.closed_right else values < interval.right)
    return inside
