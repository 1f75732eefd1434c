"""recsys tune"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli import app as options
from recsys_plugins.cli.formats import print_results, print_tables
from recsys_plugins.cli.output import print_json
from recsys_plugins.console import logger
from recsys_plugins.report.tables import trials_table
from recsys_plugins.settings import parse_assignments
from recsys_plugins.store.experiment import DEFAULT_OUT
from recsys_plugins.workflows import tuning


@options.app.command()
def tune(
    model: options.ModelArgument,
    trials: Annotated[int, typer.Option(help="In all, with those already finished.")] = tuning.DEFAULT_TRIALS,
    space: Annotated[Path | None, typer.Option(help="A YAML file in place of the model's search space.")] = None,
    metric: Annotated[str | None, typer.Option(help="What decides, such as recall or rmse. By default, NDCG.")] = None,
    batch: Annotated[
        int, typer.Option(help="Trials proposed together, and so the most that run at once.")
    ] = tuning.DEFAULT_BATCH,
    dataset: options.OpenDatasetOption = None,
    protocol: options.OpenProtocolOption = None,
    assignments: options.SetOption = None,
    configs: options.ModelConfigOption = None,
    seed: options.OpenSeedOption = None,
    jobs: options.JobsOption = 1,
    scheduler: options.SchedulerOption = None,
    track: options.TrackOption = False,
    tracking_uri: options.TrackingUriOption = None,
    out: options.OutOption = DEFAULT_OUT,
    as_json: options.JsonOption = False,
) -> None:
    """Search a model's settings on validation, and test the winner once. Repeat the command to resume."""
    tuned = tuning.tune(
        model,
        trials,
        dataset,
        protocol,
        parse_assignments(assignments or []),
        seed,
        out,
        space=space,
        metric=metric,
        batch=batch,
        configs=configs or [],
        jobs=jobs,
        scheduler=scheduler,
        track=tracking_uri or track,
    )
    if as_json:
        print_json(tuned.to_json())
    else:
        print_results(tuned.results)
        print_tables([trials_table(tuned.search.plan, tuned.trials)])
    logger.info(
        f"To use the winner's settings: recsys run {shlex.quote(model)} --config {shlex.quote(str(tuned.config))}"
    )
