"""Parse ranges of numbers that are written as in mathematics and in RecBole, such as `[3,inf)` or `(0,1];[4,5]`."""

import re
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BeforeValidator

_CLOSED = {"[]": "both", "[)": "left", "(]": "right", "()": "neither"}


def _parse(text: str) -> list[pd.Interval]:
    """Return the intervals in `text`, which are separated by semicolons."""
    try:
        parts = [re.findall(r"^\s*([\[(])([^,]+),([^,]+)([\])])\s*$", part)[0] for part in text.split(";")]
        return [pd.Interval(float(low), float(high), _CLOSED[left + right]) for left, low, high, right in parts]
    except (IndexError, ValueError):
        raise ValueError("must be an interval such as '[5,inf)', or several such as '(0,1];[4,5]'") from None


def _as_written(value: Any) -> Any:
    """Turn a list back into text, because YAML reads the interval `[5,100]` as a list unless it is quoted."""
    return f"[{','.join(map(str, value))}]" if isinstance(value, list) else value


Intervals = Annotated[str, BeforeValidator(_as_written), AfterValidator(lambda text: _parse(text) and text)]


def within(values: np.ndarray, intervals: str) -> np.ndarray:
    """Return a mask of the values that lie in one of the intervals. NaN lies in none."""
    inside = np.zeros(len(values), bool)
    for interval in _parse(intervals):
        inside |= pd.Series(values).between(interval.left, interval.right, interval.closed).to_numpy()
    return inside
