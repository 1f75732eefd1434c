"""The command `recsys data`."""

from recsys_plugins.cli.app import DatasetOption, JsonOption, ProtocolOption, SetOption, app
from recsys_plugins.cli.output import print_json, print_line, print_table
from recsys_plugins.console import logger
from recsys_plugins.data.loading import DEFAULT_DATASET
from recsys_plugins.data.profile import profile
from recsys_plugins.data.profile_text import interaction_facts, row_counts
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL
from recsys_plugins.settings import parse_assignments
from recsys_plugins.workflows.jobs import split_dataset


@app.command()
def data(
    dataset: DatasetOption = DEFAULT_DATASET,
    protocol: ProtocolOption = DEFAULT_PROTOCOL,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Describe a dataset: what was read, what was dropped and why, and how many users can be evaluated."""
    facts = profile(split_dataset(dataset, protocol, parse_assignments(assignments or [])))
    if as_json:
        print_json(facts)
    else:
        print_line(facts["protocol"])
        print_table("Rows", ["", "rows"], [(name, f"{rows:,}") for name, rows in row_counts(facts)])
        print_table("Interactions", ["", ""], interaction_facts(facts), left=2)
        print_line(*facts["notes"])
    if empty := [part for part, rows in facts["parts"].items() if not rows]:
        logger.info(
            f"Models cannot be evaluated on this data under this protocol: it leaves no {' or '.join(empty)} rows."
        )
