"""recsys run"""

from typing import Annotated

import typer

from recsys_plugins.cli import app as options
from recsys_plugins.cli.formats import print_results, print_tables
from recsys_plugins.cli.output import print_json
from recsys_plugins.errors import UserError
from recsys_plugins.report.tables import seeds_table
from recsys_plugins.settings import parse_assignments
from recsys_plugins.store.experiment import DEFAULT_OUT
from recsys_plugins.workflows import running


@options.app.command()
def run(
    models: Annotated[list[str], typer.Argument(help="Model names, or path/to/file.py:Class.")],
    dataset: options.OpenDatasetOption = None,
    protocol: options.OpenProtocolOption = None,
    assignments: options.SetOption = None,
    configs: options.ModelConfigOption = None,
    seed: options.OpenSeedOption = None,
    seeds: Annotated[int, typer.Option(help="Train under this many seeds, and show the spread.")] = 1,
    jobs: options.JobsOption = 1,
    scheduler: options.SchedulerOption = None,
    track: options.TrackOption = False,
    tracking_uri: options.TrackingUriOption = None,
    out: options.OutOption = DEFAULT_OUT,
    as_json: options.JsonOption = False,
) -> None:
    """Train, evaluate and save models, and print the table."""
    results = running.run(
        models,
        dataset,
        protocol,
        parse_assignments(assignments or []),
        seed,
        out,
        seeds=seeds,
        configs=configs or [],
        jobs=jobs,
        scheduler=scheduler,
        track=tracking_uri or track,
    )
    if as_json:
        print_json(results.to_json())
    elif results.runs:
        print_results(results)
        print_tables([seeds_table(results.runs, results.experiment.split.protocol.lead_metric)])
    if results.failed:
        raise UserError(f"No result for {', '.join(results.failed)}; the cause is above.")
