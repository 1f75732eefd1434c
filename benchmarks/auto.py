"""For each dataset: the winner of `recsys auto` beside the best model with default settings, and the time it took.

python benchmarks/auto.py DATASET... [--minutes 10] [--out FOLDER]

Default models that `auto` had no time for are then run on the same split, however long that takes.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from processes import Process, recsys

from recsys_plugins.cli.formats import markdown
from recsys_plugins.evaluation.metrics import per_user
from recsys_plugins.evaluation.statistics import paired_difference
from recsys_plugins.report.tables import Table, difference_text
from recsys_plugins.store.experiment import Experiment, Run

HEADER = ["Data", "Protocol", "Winner", "Test", "Best default", "Its test", "Ratio", "Difference", "Time / budget"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", help="as for --dataset")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--out", help="an empty folder that keeps the experiments; by default they are deleted")
    parser.add_argument("--no-catching-up", action="store_true", help="compare only with the defaults that auto ran")
    arguments = parser.parse_args()

    with TemporaryDirectory() as scratch:
        out = Path(arguments.out or scratch)
        options = ["--minutes", arguments.minutes, "--to", Path(scratch, "bundle"), "--out", out]
        processes = {dataset: recsys("auto", "--dataset", dataset, *options) for dataset in arguments.datasets}
        rows, notes = [], []
        for dataset, process in processes.items():
            experiment = Experiment(process.output["experiment"])
            winner = experiment.run(process.output["winner"])
            defaults, absent = default_runs(dataset, experiment, process, not arguments.no_catching_up)
            rows.append([*figures(winner, defaults), f"{process.seconds / 60 / arguments.minutes:.2f}"])
            notes += [f"{rows[-1][0]}: no default run of {', '.join(absent)}."] * bool(absent)
            notes += [f"{rows[-1][0]}: the bundle was not refitted."] * (not process.output["refit"])
    title = f"Test NDCG@10 after {arguments.minutes:g} minutes, beside the default model that is best on test"
    print(markdown("recsys auto", [Table("auto", title, HEADER, rows, notes)]))


def default_runs(dataset: str, experiment: Experiment, auto: Process, catch_up: bool) -> tuple[list[Run], list[str]]:
    """The runs with default settings, and the models that `auto` considered but that have none."""
    from recsys_plugins.models.registry import find_model, model_names
    from recsys_plugins.workflows.running import run

    def has_defaults(saved: Run) -> bool:
        settings = find_model(saved.record.source).settings({})
        return saved.record.settings == settings.model_dump(mode="json", by_alias=True)

    runs = {saved.model: saved for saved in experiment.runs() if saved.kind == "model" and has_defaults(saved)}
    named = [entry["model"] for entry in auto.output["results"]] + [entry["step"] for entry in auto.output["skipped"]]
    missing = [model for model in named if model in model_names() and model not in runs]
    if missing and catch_up:
        protocol = experiment.split.protocol
        results = run(
            missing, dataset, protocol.name, {"protocol.repeats": protocol.repeats}, out=experiment.path.parent
        )
        assert results.experiment.path == experiment.path
        runs |= {saved.model: saved for saved in results.runs}
    return list(runs.values()), [model for model in missing if model not in runs]


def figures(winner: Run, defaults: list[Run]) -> list[object]:
    split = winner.split
    protocol, lead = split.protocol, split.protocol.lead_metric
    best = max(defaults, key=lambda run: run.record.test[lead])
    values = (per_user(run.lists("test"), split.stage("test"), [protocol.lead_k])[lead] for run in (winner, best))
    name = winner.record.settings["mixer"]["method"] + " mix" if winner.kind == "hybrid" else winner.model
    return [
        split.info.dataset,
        protocol.name + (" with repeats" if protocol.repeats else ""),
        name + (", tuned" if winner.record.tuned else ""),
        winner.record.test[lead],
        best.model,
        best.record.test[lead],
        f"{winner.record.test[lead] / best.record.test[lead]:.2f}",
        difference_text(paired_difference(*values)),
    ]


if __name__ == "__main__":
    main()
