"""The command `recsys backtest`."""

from pathlib import Path
from typing import Annotated

import typer

from recsys_plugins.backtesting import running
from recsys_plugins.cli import app as options
from recsys_plugins.cli.formats import OutputOptions, print_tables
from recsys_plugins.cli.output import print_line
from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.hybrid.tuning import Method
from recsys_plugins.report.backtest_table import backtest_table
from recsys_plugins.report.commands import command, short_path


@options.app.command()
def backtest(
    models: Annotated[list[str], typer.Argument(help="Model names, or path/to/file.py:Class.")],
    periods: Annotated[int, typer.Option(help="The number of successive test periods.")] = running.DEFAULT_PERIODS,
    hybrid: Annotated[Method | None, typer.Option(help="Also tune a hybrid of the models in each period.")] = None,
    trials: Annotated[int, typer.Option(help="Tune each model in each period with this many trials.")] = 0,
    *,
    training: options.TrainingOptions,
    execution: options.ExecutionOptions,
    output: OutputOptions,
) -> None:
    """Test models in several successive periods, and say which one holds up. Repeat the command to resume.

    Here the protocol is time by default, and next-click works too. --set protocol.test_from and protocol.test_until
    give the last period, and the others are as long.
    """
    results = running.backtest(models, periods=periods, hybrid=hybrid, trials=trials, **training, **execution)
    table = backtest_table(results)
    if not output.printed:
        print_tables([table])
        print_line("", str(results.verdict))
    output.write(str(results.verdict), [table], results.rows(), results.to_json())
    last = Path(results.results[-1].path).parents[1]
    logger.info(f"For the chart: {command('report', '--experiment', short_path(last))}")
    if failed := dict.fromkeys(failure.model for failure in results.failed):
        raise UserError(f"In some periods there is no result for {', '.join(failed)}; the cause is above.")
