"""recsys tune-hybrid, recsys run-hybrid"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from recsys_plugins.cli.app import (
    LATEST,
    ExperimentOptions,
    HybridConfigOption,
    JsonOption,
    TrackingUriOption,
    TrackOption,
    app,
)
from recsys_plugins.cli.formats import print_results, print_tables
from recsys_plugins.cli.output import print_json, print_line, print_table
from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.execution.tracking import Tracker
from recsys_plugins.hybrid import running, tuning
from recsys_plugins.report.commands import command
from recsys_plugins.report.tables import as_frames, difference_text, hybrid_tables, metric_label
from recsys_plugins.store.hybrid_settings import DEFAULT_CONFIG, HybridSettings, require_overwritable

if TYPE_CHECKING:
    from recsys_plugins.indexing.check import IndexReport


@app.command()
def tune_hybrid(
    models: Annotated[list[str] | None, typer.Argument(help="The models to mix. By default, all.")] = None,
    method: Annotated[tuning.Method, typer.Option(help="How lists are mixed.")] = tuning.DEFAULT_METHOD,
    trials: Annotated[
        int, typer.Option(help="How many mixes hyperopt tries, for fusion and for shares of many models.")
    ] = tuning.DEFAULT_TRIALS,
    keep_mix: Annotated[
        bool, typer.Option("--keep-mix", help="Save the best mix even if it gains nothing when cross-fitted.")
    ] = False,
    config: HybridConfigOption = DEFAULT_CONFIG,
    saved: ExperimentOptions = LATEST,
    track: TrackOption = False,
    tracking_uri: TrackingUriOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose a mix of saved models on validation."""
    opened = saved.open()
    tracker = Tracker(tracking_uri or track, opened.path.parent)
    require_overwritable(config)
    tuned = tuning.tune(opened, models or [], method, trials, keep_mix=keep_mix)
    tuned.choice.save(config)
    tables = hybrid_tables(tuned, opened.split.protocol.lead_metric)
    if as_json:
        print_json({"experiment": str(opened.path), "config": str(config), **tuned.to_json()})
    else:
        print_line(opened.split.describe())
        print_tables(tables)
    if tuned.choice.mixer == tuned.tried[0].mixer:
        logger.info(f"Saved the best to {config}.")
    else:
        paths = ["--config", config, "--experiment", opened.path]
        rerun = command("tune-hybrid", *tuned.choice.runs, "--method", method, "--trials", trials, "--keep-mix", *paths)
        logger.info(f"Saved {tuned.best_member} alone to {config}. To run the mix anyway:")
        logger.info(f"  {rerun}\n  {command('run-hybrid', *paths)}")
    metrics = {"valid": tuned.chosen.valid, "cross_fitted": tuned.cross_fitted}
    tracker.log(opened, f"tune-hybrid {method}", tuned.chosen.settings(), metrics, tables=as_frames(tables))


@app.command()
def run_hybrid(
    config: HybridConfigOption = DEFAULT_CONFIG,
    shares: Annotated[
        str | None, typer.Option(metavar="MODEL=N,MODEL=N", help="Fixed shares, in place of the tuned mix.")
    ] = None,
    saved: ExperimentOptions = LATEST,
    track: TrackOption = False,
    tracking_uri: TrackingUriOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the tuned mix once on test, beside its members, and time FAISS."""
    opened = saved.open()
    tracker = Tracker(tracking_uri or track, opened.path.parent)
    if shares is None:
        results = running.run_hybrid(opened, HybridSettings.load(config))
        logger.info(f"Read the mix from {config}.")
    else:
        results = running.run_fixed_shares(opened, _parse_shares(shares))
    best, gain = running.gain_on_test(results)
    if not as_json:
        print_results(results)
        lead = metric_label(opened.split.protocol.lead_metric)
        print_line(f"Test {lead} minus that of {best.model}, the best member on validation: {difference_text(gain)}.")
    tracker.log_run(results.runs[-1])

    reports = []
    if with_vectors := [run for run in results.runs if run.record.capabilities.embeddings]:
        from recsys_plugins.indexing.check import export_and_check  # This imports torch, which is slow.

        reports = [report for report in map(export_and_check, with_vectors) if report]
    if as_json:
        faiss = [report.model_dump() for report in reports]
        print_json(results.to_json() | {"best_member": best.model, "difference": asdict(gain), "faiss": faiss})
    elif reports:
        _print_latency(reports)


def _parse_shares(text: str) -> dict[str, str]:
    """Turn text such as "ItemKNN=4,BPR=6" into a dictionary. The mixer checks the numbers later."""
    pairs = [part.rpartition("=") for part in text.split(",")]
    if not all(model for model, _, _ in pairs):
        raise UserError(f"--shares takes a list such as ItemKNN=4,BPR=6, but got '{text}'.")
    if len({model.strip().lower() for model, _, _ in pairs}) < len(pairs):
        raise UserError(f"--shares names a model twice: '{text}'.")
    return {model.strip(): share for model, _, share in pairs}


def _print_latency(reports: list["IndexReport"]) -> None:
    print_table(
        "Flat FAISS search, single requests on one thread: from a known user's id to their list",
        ["Model", "Items", "Dimensions", "Same lists", "p50 ms", "p95 ms", "p99 ms"],
        [
            [r.model, r.items, r.dimensions, f"{r.identical_lists}/{r.users_checked}"]
            + [f"{ms:.3f}" for ms in (r.p50_ms, r.p95_ms, r.p99_ms)]
            for r in reports
        ],
    )
