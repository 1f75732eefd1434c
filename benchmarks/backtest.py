"""The boosted hybrid's gain over its best member in several periods, with and without its pull towards that member.

python benchmarks/backtest.py DATASET MODEL... --cuts DATE DATE DATE...

Each three dates in a row are the start of validation, the start of test, and its end. Repeats are graded.
"""

import argparse
from tempfile import TemporaryDirectory

from recsys_plugins import run
from recsys_plugins.cli.formats import markdown
from recsys_plugins.data.splitters.settings import CUTS
from recsys_plugins.hybrid.running import gain_on_test, run_hybrid
from recsys_plugins.hybrid.tuning import tune
from recsys_plugins.report.tables import Table, difference_text


def period(dataset: str, models: list[str], cuts: list[str], out: str) -> list[object]:
    settings = {f"protocol.{key}": cut for key, cut in zip(CUTS, cuts, strict=True)} | {"protocol.repeats": True}
    experiment = run(models, dataset, "time", settings, out=out).experiment
    tuning = tune(experiment, models, "boosted")
    row: list[object] = [cuts[1], tuning.best_member, f"{tuning.cross_fitted_difference.relative:+.1%}"]
    if not (ranker := (mixer := tuning.choice.mixer).ranker):
        return [*row, "no mix gains", "no mix gains"]
    for anchor in (0, ranker.anchor):
        mix = mixer.model_copy(update={"ranker": ranker.model_copy(update={"anchor": anchor})})
        results = run_hybrid(experiment, tuning.choice.model_copy(update={"mixer": mix}))
        row.append(difference_text(gain_on_test(results)[1]))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--cuts", nargs="+", required=True, help="three or more dates, in order")
    arguments = parser.parse_args()
    with TemporaryDirectory() as out:
        starts = range(len(arguments.cuts) - len(CUTS) + 1)
        rows = [period(arguments.dataset, arguments.models, arguments.cuts[n : n + len(CUTS)], out) for n in starts]
    header = ["Test from", "Best member", "Cross-fitted", "Test, trees alone", "Test, with the pull"]
    print(markdown(arguments.dataset, [Table("backtest", "The mix minus its best member", header, rows)]))


if __name__ == "__main__":
    main()
