"""recsys study"""

from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli import app as options
from recsys_plugins.cli.formats import Output, print_tables
from recsys_plugins.errors import UserError
from recsys_plugins.report.study_table import study_table
from recsys_plugins.store.experiment import DEFAULT_OUT
from recsys_plugins.workflows import studying


@options.app.command()
def study(
    file: Annotated[Path, typer.Argument(help="YAML with datasets, protocol, models, trials, seeds and settings.")],
    form: options.FormatOption = None,
    to: options.TableFileOption = None,
    jobs: options.JobsOption = 1,
    scheduler: options.SchedulerOption = None,
    track: options.TrackOption = False,
    tracking_uri: options.TrackingUriOption = None,
    out: options.OutOption = DEFAULT_OUT,
    as_json: options.JsonOption = False,
) -> None:
    """Tune and test several models on several datasets, and print one table. Repeat the command to resume."""
    output = Output.checked(form, to, as_json)
    results = studying.study(file, out, jobs=jobs, scheduler=scheduler, track=tracking_uri or track)
    content, table = results.to_json(), study_table(results)
    rows = [cell.model_dump(exclude={"settings"}) for cell in results.results] + content["failed"]
    if not output.printed:
        print_tables([table])
    output.write("", [table], rows, content)
    if results.failed:
        cells = ", ".join(f"{cell.model} on {cell.dataset}" for cell in results.failed)
        raise UserError(f"No result for {cells}; the cause is above.")
