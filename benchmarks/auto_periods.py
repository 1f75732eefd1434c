"""The choice of `recsys auto` at successive cuts, beside the model that is best on test with default settings.

python benchmarks/auto_periods.py DATASET --cuts DATE DATE... [--models MODEL...] [--trials N] [--out FOLDER]

Each period is validated from one cut and tested from the next. The last test period ends with the data. Without cuts,
`auto` chooses the protocol. No step has a time limit, so the result does not depend on the machine's load. Nothing is
exported. With `--out`, repeating the command resumes it.
"""

import argparse
from collections.abc import Iterator
from itertools import zip_longest
from tempfile import TemporaryDirectory

from recsys_plugins.automatic import steps
from recsys_plugins.automatic.budget import Budget
from recsys_plugins.automatic.running import MAX_MINUTES, prepare
from recsys_plugins.automatic.schedule import Schedule, mix_name, tuned_name
from recsys_plugins.cli.formats import markdown
from recsys_plugins.data.splitters.settings import CUTS
from recsys_plugins.hybrid.stages import mix_saved
from recsys_plugins.report.tables import Table, difference_text
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.workflows.comparing import compare
from recsys_plugins.workflows.training import train_and_test
from recsys_plugins.workflows.verdicts import Outcomes, user_means

HEADER = ["Test from", "Winner", "Test", "Best default", "Its test", "Difference", "Set aside, and its gain on test"]


class UntimedWorker:
    """Runs the steps of `auto` in this process, without time limits."""

    preload_seconds = 0

    def attempt(self, seconds, function, *arguments):
        return function(*arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="as for --dataset")
    parser.add_argument("--cuts", nargs="+", default=[], help="the start of the first validation, then of each test")
    parser.add_argument("--models", nargs="+", help="by default, all that suit the data")
    parser.add_argument("--trials", type=int, default=steps.MAX_TRIALS)
    parser.add_argument("--out", help="a folder that keeps the experiments; by default they are deleted")
    arguments = parser.parse_args()
    steps.MAX_TRIALS, cuts = arguments.trials, arguments.cuts

    periods = [
        {"protocol.repeats": True} | {f"protocol.{key}": cut for key, cut in zip(CUTS, period, strict=True) if cut}
        for period in list(zip_longest(cuts, cuts[1:], cuts[2:]))[:-1]
    ]
    with TemporaryDirectory() as scratch:
        rows = [choice(arguments, settings, arguments.out or scratch) for settings in periods or [{}]]
    print(markdown("recsys auto", [Table("auto", f"Test NDCG@10 on {arguments.dataset}", HEADER, rows)]))


def choice(arguments: argparse.Namespace, settings: dict, out: str) -> list[object]:
    """Let `auto` choose in one period, and return that period's row."""
    prepared = prepare(arguments.dataset, "time" if settings else None, settings, out)
    experiment, planned = prepared.experiment, steps.plan(arguments.models or prepared.models, settings, DEFAULT_SEED)
    schedule = Schedule(experiment, prepared.source, planned, UntimedWorker(), Budget(60 * MAX_MINUTES))
    schedule.run_steps()

    stage, lead = experiment.split.stage("test"), experiment.split.protocol.lead_metric
    winner = compare(experiment, schedule.runs()).winner.run
    best = max(schedule.defaults(), key=lambda run: run.record.test[lead])
    values = {name: user_means([run.lists("test")], stage, lead) for name, run in [("winner", winner), ("best", best)]}
    row = [
        settings.get("protocol.test_from", ""),
        schedule.checked_as(winner) or winner.model + (", tuned" if winner.record.tuned else ""),
        winner.record.test[lead],
        best.model,
        best.record.test[lead],
        difference_text(Outcomes(stage, lead, values).difference("winner", "best")),
        ", ".join(
            f"{name} {figure / best.record.test[lead] - 1:+.1%}" for name, figure in set_aside(schedule, planned)
        ),
    ]
    print(*row, sep=" | ", flush=True)
    return row


def set_aside(schedule: Schedule, planned: list) -> Iterator[tuple[str, float]]:
    """Yield each candidate that did not hold up in earlier periods, with the test figure that it would have had."""
    experiment, split = schedule.experiment, schedule.experiment.split
    lead = split.protocol.lead_metric
    for job, _ in planned:
        if schedule.is_set_aside(name := tuned_name(job.model)):
            tuned = job.with_settings(schedule.budget.result(f"tuning {job.model}")["settings"])
            yield name, train_and_test(split, tuned).record.test[lead]
    for mix in schedule.gaining_mixes():
        if schedule.is_set_aside(name := mix_name(mix.mixer.method)):
            lists = mix_saved(mix.mixer, mix.current_members(experiment), "test")
            yield name, user_means([lists], split.stage("test"), lead).mean()


if __name__ == "__main__":
    main()
