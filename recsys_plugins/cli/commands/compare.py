"""recsys compare"""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from recsys_plugins.cli import formats
from recsys_plugins.cli.app import (
    ExperimentOption,
    JsonOption,
    OutOption,
    TrackingUriOption,
    TrackOption,
    app,
    open_experiment,
)
from recsys_plugins.cli.output import print_line
from recsys_plugins.console import say
from recsys_plugins.errors import UserError
from recsys_plugins.report.tables import Table, comparison_tables
from recsys_plugins.storage import atomic_file
from recsys_plugins.store.experiment import DEFAULT_OUT
from recsys_plugins.workflows import comparing
from recsys_plugins.workflows.tracking import Tracker

Format = Literal["markdown", "csv", "latex", "json"]
_SUFFIXES: dict[str, Format] = {".md": "markdown", ".csv": "csv", ".tex": "latex", ".json": "json"}


@app.command()
def compare(
    models: Annotated[
        list[str] | None, typer.Argument(help="Model names or run folders. By default, all of the experiment's models.")
    ] = None,
    baseline: Annotated[str | None, typer.Option(help="By default, the model that is best on validation.")] = None,
    metric: Annotated[str | None, typer.Option(help="What is tested, such as recall@20. By default, NDCG.")] = None,
    k: Annotated[int | None, typer.Option("-k", help="The cut-off, up to the depth of the saved lists.")] = None,
    form: Annotated[Format | None, typer.Option("--format", help="In place of tables for the terminal.")] = None,
    to: Annotated[Path | None, typer.Option(help="Also write to this .md, .csv, .tex or .json file.")] = None,
    out: OutOption = DEFAULT_OUT,
    experiment: ExperimentOption = None,
    track: TrackOption = False,
    tracking_uri: TrackingUriOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show saved results with intervals, and which differences are real."""
    file_format = to and (form or _SUFFIXES.get(to.suffix.lower()))
    if to and not file_format:
        raise UserError(f"The name {to} does not tell the format. End it in {', '.join(_SUFFIXES)} or add --format.")
    if as_json and form not in (None, "json") and not to:
        raise UserError(f"Give --json or --format {form}, or write the second to a file with --to.")
    opened = open_experiment(out, experiment)
    tracker = Tracker(tracking_uri or track, opened.path.parent)
    comparison = comparing.compare(opened, models or [], baseline, metric, k)
    tables = comparison_tables(comparison)
    if as_json or (form and not to):
        print(_render(comparison, tables, form if form and not as_json else "json"), end="")
    else:
        print_line(opened.split.describe())
        formats.print_tables(tables)
    if to and file_format:
        with atomic_file(to) as draft:
            draft.write_text(_render(comparison, tables, file_format), encoding="utf-8")
        say(f"Wrote {to}.")
    tracker.log_tables(opened, "compare", tables)


def _render(comparison: comparing.Comparison, tables: list[Table], form: Format) -> str:
    if form == "json":
        return json.dumps(comparison.to_json(), indent=1, allow_nan=False) + "\n"
    if form == "csv":
        return formats.csv([_flat(comparison, standing) for standing in comparison.standings])
    return {"markdown": formats.markdown, "latex": formats.latex}[form](comparison.experiment.split.describe(), tables)


def _flat(comparison: comparing.Comparison, standing: comparing.Standing) -> dict[str, Any]:
    gap, spread = standing.difference, standing.run.spread()
    return {
        "model": standing.name,
        "test": standing.test,
        "valid": standing.valid,
        "metric": comparison.metric,
        "ci_low": standing.ci[0],
        "ci_high": standing.ci[1],
        "baseline": comparison.baseline,
        "difference": gap and gap.mean,
        "difference_low": gap and gap.ci[0],
        "difference_high": gap and gap.ci[1],
        "p_value": gap and gap.p_value,
        "seeds": len(spread.seeds) if spread else 1,
        "seeds_mean": spread and spread.mean.get(comparison.metric),
        "seeds_std": spread and spread.std.get(comparison.metric),
        **standing.beyond_accuracy,
        **standing.breakdowns,
        "seconds": standing.run.record.seconds,
        "saw_validation_items": standing.run.record.saw_validation_items,
        "notes": " ".join(standing.run.record.notes + standing.caveats),
        "protocol": comparison.experiment.split.describe(),
    }
