"""The results table."""

from recsys_plugins.cli.output import print_line, print_table
from recsys_plugins.evaluation.metrics import METRICS
from recsys_plugins.evaluation.ratings import RATING_METRICS
from recsys_plugins.report.tables import footnotes, metric_label
from recsys_plugins.store.records import RunRecord
from recsys_plugins.workflows.running import Results


def print_results(results: Results) -> None:
    split, records = results.experiment.split, [run.record for run in results.runs]
    print_line(split.describe())
    users = f"{len(split.stage('test').evaluated):,} of {len(split.user_ids):,} users"
    figures = [run.row() for run in results.runs]
    lead_name = split.protocol.lead_metric.partition("@")[0]
    header = ["Model", *METRICS.values(), f"Valid {METRICS[lead_name]}", "Seconds"]
    for k in split.protocol.topk:
        rows = [
            [
                row["model"],
                *(row[f"{metric}@{k}"] for metric in METRICS),
                row[f"valid_{lead_name}@{k}"],
                f"{row['seconds']:.1f}",
            ]
            for row in figures
        ]
        print_table(f"Test metrics @{k}, {users}", header, rows)
    print_ratings(records)
    for note in footnotes(results.runs):
        print_line(note)
    lead = split.protocol.lead_metric
    for run in results.runs:
        # Trees can double the figure of the users that they learnt from.
        if run.cross_fitted and run.cross_fitted[lead] < run.record.valid[lead]:
            print_line(
                f"{run.model}: tuning flatters its validation figure. "
                f"Cross-fitted, its {metric_label(lead)} is {run.cross_fitted[lead]:.4f}."
            )


def print_ratings(records: list[RunRecord]) -> None:
    """Nothing, unless a model predicts ratings. The baseline is the same for all models of an experiment."""
    figures, report = [], None
    for record in records:
        if record.ratings:
            report = record.ratings
            figures += [(record.model, "train", report.train), (record.model, "test", record.test)]
    if report:
        figures += [("Biases only", "train", report.baseline_train), ("Biases only", "test", report.baseline_test)]
        rows = [[model, part, *map(metrics.get, RATING_METRICS)] for model, part, metrics in figures]
        title = f"Rating prediction, {report.test_ratings:,} test ratings, liked from {report.liked_rating:g}"
        print_table(title, ["Model", "Part", *RATING_METRICS.values()], rows, left=2)
