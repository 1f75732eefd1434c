"""recsys data"""

from collections.abc import Iterator
from typing import Any

from recsys_plugins.cli.app import DatasetOption, JsonOption, ProtocolOption, SetOption, app
from recsys_plugins.cli.output import print_json, print_line, print_table
from recsys_plugins.console import say
from recsys_plugins.data.loading import DEFAULT_DATASET
from recsys_plugins.data.profile import profile
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL
from recsys_plugins.experiments.jobs import split_dataset
from recsys_plugins.settings import parse_assignments


@app.command()
def data(
    dataset: DatasetOption = DEFAULT_DATASET,
    protocol: ProtocolOption = DEFAULT_PROTOCOL,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Describe a dataset: what was read, what was dropped and why, and who can be evaluated."""
    facts = profile(split_dataset(dataset, protocol, parse_assignments(assignments or [])))
    if as_json:
        print_json(facts)
    else:
        print_line(facts["protocol"])
        print_table("Rows", ["", "rows"], [(name, f"{rows:,}") for name, rows in _rows(facts)])
        print_table("Interactions", ["", ""], _interactions(facts), left=2)
    if empty := [part for part, rows in facts["parts"].items() if not rows]:
        say(f"Models cannot be evaluated on this data under this protocol: it leaves no {' or '.join(empty)} rows.")


def _rows(facts: dict[str, Any]) -> Iterator[tuple[str, int]]:
    yield "read", facts["rows_read"]
    yield from ((f"dropped: {reason}", rows) for reason, rows in facts["dropped"].items())
    yield "kept", facts["interactions"]
    yield from ((f"  {part}", rows) for part, rows in facts["parts"].items())


def _interactions(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "users", f"{facts['users']:,}"
    yield "users evaluated", _counts(facts["evaluated_users"])
    yield "items", f"{facts['items']:,}"
    yield "sparsity", f"{facts['sparsity']:.3%}"
    yield "per user", _spread(facts["per_user"])
    yield "per item", _spread(facts["per_item"])
    ratings, times = facts["ratings"], facts["times"]
    yield "ratings", f"{_spread(ratings)}, standard deviation {ratings['std']:.2f}" if ratings else "none"
    if ratings and ratings["counts"]:
        yield "by rating", _counts(ratings["counts"])
    if ratings and ratings["unrated"]:
        yield "without a rating", f"{ratings['unrated']:,}"
    yield "times", f"{times['first']} to {times['last']}" if times else "none"
    for side, known in facts["features"].items():
        yield f"{side} with features", _counts(known) or "none"


def _spread(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {round(values[name], 2):,.10g}" for name in ("min", "median", "mean", "max"))


def _counts(counts: dict[str, int]) -> str:
    return "; ".join(f"{name}: {count:,}" for name, count in counts.items())
