"""recsys run"""

from typing import Annotated

import typer

from recsys_plugins.cli.app import DatasetOption, JsonOption, OutOption, ProtocolOption, SeedOption, SetOption, app
from recsys_plugins.cli.output import print_json
from recsys_plugins.cli.results import print_results
from recsys_plugins.data.loading import DEFAULT_DATASET
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL
from recsys_plugins.errors import UserError
from recsys_plugins.experiments import running
from recsys_plugins.experiments.store import DEFAULT_OUT
from recsys_plugins.settings import DEFAULT_SEED, parse_assignments


@app.command()
def run(
    models: Annotated[list[str], typer.Argument(help="Model names, or path/to/file.py:Class.")],
    dataset: DatasetOption = DEFAULT_DATASET,
    protocol: ProtocolOption = DEFAULT_PROTOCOL,
    assignments: SetOption = None,
    seed: SeedOption = DEFAULT_SEED,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Train, evaluate and save models, and print the table."""
    results = running.run(models, dataset, protocol, parse_assignments(assignments or []), seed, out)
    if as_json:
        print_json(results.to_json())
    elif results.runs:
        print_results(results)
    if results.failed:
        raise UserError("\n".join(f"{model} failed: {reason}" for model, reason in results.failed.items()))
