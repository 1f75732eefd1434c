"""The commands `recsys report` and `recsys demo`."""

from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.cli.app import LATEST, ExperimentOptions, ForwardedOption, JsonOption, OpenOption, app
from recsys_plugins.cli.output import print_json
from recsys_plugins.console import logger
from recsys_plugins.errors import require_extra
from recsys_plugins.listening import LOOPBACK, Exposure
from recsys_plugins.store.experiment import Experiment


@app.command()
def report(
    to: Annotated[Path | None, typer.Option(help="The file. By default, the experiment's report.html.")] = None,
    saved: ExperimentOptions = LATEST,
    as_json: JsonOption = False,
) -> None:
    """Write an experiment's results as one HTML file that opens offline."""
    opened = saved.open(sweeps=True)
    from recsys_plugins.report.document import write_report

    path = to or opened.path / "report.html"
    write_report(opened, path)
    if as_json:
        print_json({"experiment": str(opened.path), "report": str(path)})
    logger.info(f"Wrote {path}.")


@app.command()
def demo(
    saved: ExperimentOptions = LATEST,
    host: Annotated[str, typer.Option(help="The address. 0.0.0.0 serves other machines, and needs --open.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 picks a free one.")] = 8501,
    is_open: OpenOption = False,
    forwarded: ForwardedOption = False,
) -> None:
    """Browse saved models' lists, explanations and results in a web page."""
    require_extra("demo", "streamlit")
    from recsys_plugins.report.demo.launch import launch

    first = Experiment(saved.experiment).path if saved.experiment else None
    launch(first.parent if first else saved.out, first, host, port, Exposure(is_open, forwarded))
