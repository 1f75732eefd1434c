"""recsys tune-hybrid, recsys run-hybrid"""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from recsys_plugins.cli.app import ExperimentOption, HybridConfigOption, JsonOption, OutOption, app, open_experiment
from recsys_plugins.cli.output import print_json, print_line, print_table
from recsys_plugins.cli.results import print_results
from recsys_plugins.console import say
from recsys_plugins.errors import UserError
from recsys_plugins.evaluation.metrics import METRICS
from recsys_plugins.experiments.store import DEFAULT_OUT
from recsys_plugins.hybrid import running, tuning
from recsys_plugins.hybrid.choice import DEFAULT_CONFIG, Choice

if TYPE_CHECKING:
    from recsys_plugins.retrieval.check import IndexReport

_ROWS_SHOWN = 5


@app.command()
def tune_hybrid(
    models: Annotated[list[str] | None, typer.Argument(help="By default, all of the experiment's models.")] = None,
    method: Annotated[Literal["shares"], typer.Option(help="How lists are mixed.")] = "shares",
    config: HybridConfigOption = DEFAULT_CONFIG,
    out: OutOption = DEFAULT_OUT,
    experiment: ExperimentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose a mix of saved models on validation."""
    opened = open_experiment(out, experiment)
    tuned = tuning.tune(opened, models or [])
    tuned.choice.save(config)
    if as_json:
        tried = [trial.to_json() for trial in tuned.tried]
        print_json({"experiment": str(opened.path), "config": str(config), "best": tried[0], "tried": tried})
    else:
        k = opened.split.protocol.lead_k
        print_line(opened.split.describe())
        print_table(
            f"Validation metrics @{k}, the best of {len(tuned.tried)} mixes",
            [method.capitalize(), *METRICS.values()],
            [[t.mixer.describe(), *(t.valid[f"{m}@{k}"] for m in METRICS)] for t in tuned.tried[:_ROWS_SHOWN]],
        )
    say(f"Saved the best to {config}.")


@app.command()
def run_hybrid(
    config: HybridConfigOption = DEFAULT_CONFIG,
    shares: Annotated[
        str | None, typer.Option(metavar="MODEL=N,MODEL=N", help="Fixed shares, in place of the tuned mix.")
    ] = None,
    out: OutOption = DEFAULT_OUT,
    experiment: ExperimentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the tuned mix once on test, beside its members, and time FAISS."""
    opened = open_experiment(out, experiment)
    if shares is None:
        results = running.run_hybrid(opened, Choice.load(config))
    else:
        results = running.run_fixed_shares(opened, _parse_shares(shares))
    if not as_json:
        print_results(results)

    reports = []
    for run in results.runs:
        if run.record.capabilities.embeddings:
            from recsys_plugins.retrieval.check import export_and_check  # imports torch

            if report := export_and_check(run):
                reports.append(report)
    if as_json:
        print_json(results.to_json() | {"faiss": [report.model_dump() for report in reports]})
    elif reports:
        _print_latency(reports)


def _parse_shares(text: str) -> dict[str, str]:
    pairs = [part.rpartition("=") for part in text.split(",")]
    if not all(model for model, _, _ in pairs):
        raise UserError(f"--shares takes a list such as ItemKNN=4,BPR=6, but got '{text}'.")
    return {model.strip(): share for model, _, share in pairs}


def _print_latency(reports: list["IndexReport"]) -> None:
    print_table(
        "FAISS IndexFlatIP, single queries on one thread: user tower, search and seen-item filter",
        ["Model", "Items", "Dimensions", "Same lists", "p50 ms", "p95 ms", "p99 ms"],
        [
            [r.model, r.items, r.dimensions, f"{r.identical_lists}/{r.users_checked}"]
            + [f"{ms:.3f}" for ms in (r.p50_ms, r.p95_ms, r.p99_ms)]
            for r in reports
        ],
    )
