"""The command `recsys compare`."""

from typing import Annotated, Any

import typer

from recsys_plugins.cli.app import LATEST, ExperimentOptions, TrackingUriOption, TrackOption, app
from recsys_plugins.cli.formats import OutputOptions, print_tables
from recsys_plugins.cli.output import print_line
from recsys_plugins.cli.rules import rule_options
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.pipeline.rules import Rules
from recsys_plugins.report.tables import as_frames, comparison_tables
from recsys_plugins.workflows import comparing


@app.command()
def compare(
    models: Annotated[
        list[str] | None, typer.Argument(help="Model names or run folders. By default, all of the experiment's models.")
    ] = None,
    baseline: Annotated[str | None, typer.Option(help="By default, the model to ship.")] = None,
    metric: Annotated[str | None, typer.Option(help="The metric to test, such as recall@20. By default NDCG.")] = None,
    k: Annotated[int | None, typer.Option("-k", help="The cut-off, at most the length of the saved lists.")] = None,
    *,
    rules: Annotated[Rules, rule_options(Rules)],
    output: OutputOptions,
    saved: ExperimentOptions = LATEST,
    track: TrackOption = False,
    tracking_uri: TrackingUriOption = None,
) -> None:
    """Show saved results with intervals, and which differences are statistically significant.

    With rules such as --max-per, each model is also graded on the lists that it would serve under them.
    """
    opened = saved.open()
    tracker = Tracker(tracking_uri or track, opened.path.parent)
    comparison = comparing.compare(opened, models or [], baseline, metric, k, **rules)
    tables = comparison_tables(comparison)
    if not output.printed:
        print_line(opened.split.describe())
        print_tables(tables)
        print_line("", str(comparison.verdict))
    rows = [_csv_row(comparison, standing) for standing in comparison.standings]
    output.write(opened.split.describe(), tables, rows, comparison.to_json())
    tracker.log_tables(opened, "compare", as_frames(tables))


def _csv_row(comparison: comparing.Comparison, standing: comparing.Standing) -> dict[str, Any]:
    """Return one model's results and its difference from the baseline, as a row of the CSV output."""
    difference, spread = standing.difference, standing.run.spread()
    return {
        "model": standing.name,
        "test": standing.test,
        "valid": standing.valid,
        "metric": comparison.metric,
        "ci_low": standing.ci[0],
        "ci_high": standing.ci[1],
        "baseline": comparison.baseline,
        "difference": difference and difference.mean,
        "difference_low": difference and difference.ci[0],
        "difference_high": difference and difference.ci[1],
        "p_value": difference and difference.p_value,
        "seeds": len(spread.seeds) if spread else 1,
        "seeds_mean": spread and spread.mean.get(comparison.metric),
        "seeds_std": spread and spread.std.get(comparison.metric),
        **standing.beyond_accuracy,
        **standing.breakdowns,
        **({"with_rules": standing.with_rules.test} if standing.with_rules else {}),
        "seconds": standing.run.record.seconds,
        "saw_validation_items": standing.run.record.saw_validation_items,
        "notes": " ".join(standing.run.record.notes + standing.caveats),
        "protocol": comparison.experiment.split.describe(),
    }
