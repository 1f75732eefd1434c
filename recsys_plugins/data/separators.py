"""Find the separator of delimited text. The server uses this too, for its file of unavailable items."""

import csv
import re
from collections import Counter
from collections.abc import Iterable

from recsys_plugins.data.names import plain

SEPARATORS = ("\t", "::", ";", ",", "|")  # If several fit equally well, the first is chosen.
STAND_IN = "\x1f"  # Replaces a separator of several bytes, which the parsers do not take.
SAMPLE_ROWS = 100  # The separator and the header are sought in this many rows.
MAX_COLUMNS = 2_000

_SNIFFED_CHARACTERS = 1 << 17
_ANY_SEPARATOR = "|".join(map(re.escape, SEPARATORS))


def header_strength(rows: list[list[str]], known: set[str]) -> list[int]:
    """Return the number of different known column names in each row."""
    return [len(known.intersection(map(plain, row[:MAX_COLUMNS]))) for row in rows]


def find_separator(first_lines: Iterable[str], known: set[str], ragged: bool = False) -> str:
    """Choose the separator of a file.

    Args:
        first_lines: The first `SAMPLE_ROWS` lines of the file.
        known: The column names by which a header is recognised, in the form that `names.plain` gives.
        ragged: Whether each line is a list of items, so that the lines are not expected to be equally long.

    Returns:
        One of `SEPARATORS`, or a space. For a table, it is the one that reveals a header or, failing that, splits most
        lines into equally many values.
    """
    lines = [line[:_SNIFFED_CHARACTERS] for line in first_lines if line.strip()]
    if ragged:
        return _separator_of_lists(lines)

    def quality(separator: str) -> tuple[bool, int]:
        rows = [next(csv.reader([line.replace(separator, STAND_IN)], delimiter=STAND_IN)) for line in lines]
        rows = [row for row in rows if len(row) > 1]
        alike = Counter(map(len, rows)).most_common(1)
        return max(header_strength(rows, known), default=0) >= 2, alike[0][1] if alike else 0

    best = max(SEPARATORS, key=quality)
    # Spaces also occur inside titles and dates, so a space is chosen only if no other separator fits.
    return best if quality(best) >= (False, len(lines) / 2) or quality(" ") <= quality(best) else " "


def _separator_of_lists(lines: list[str]) -> str:
    """Return the separator that ends the first value of most lines. It is a space only if no other one fits."""
    lines = [re.sub(r'"[^"]*"', '""', line.strip()) for line in lines]
    found = Counter(match[0] for line in lines if (match := re.search(_ANY_SEPARATOR, line)))
    # Lines with a single value have no separator, and they are common among baskets.
    if found.total() <= len(lines) / 4:
        return " "
    best = found.most_common(1)[0][0]
    # In a line such as `7 20,12,9`, the user is followed by a space, and the commas are within the list of items.
    rows = [line.split(best) for line in lines]
    starts, later_values = [row[0].split() for row in rows], {value for row in rows for value in row[1:]}
    has_two_words = all(len(words) == 2 for words in starts)
    return " " if has_two_words and any(words[1] in later_values for words in starts) else best
