"""BayesianPMF's rating fit beside the bias baseline and myFM, which needs: pip install myfm 'setuptools<81'

python benchmarks/bayesian.py myfm DATA       ML-100K u1: accuracy, and time as a ratio to myFM
python benchmarks/bayesian.py advi DATA       ML-100K u1: ADVI under each likelihood
python benchmarks/bayesian.py scale DATASET...   time and memory of one whole fit, each in a new process

DATA is the unpacked ml-100k folder. All fits are on train + validation, and all figures are on test.
"""

import argparse
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy import sparse

from recsys_plugins.bridge.weights import capture
from recsys_plugins.models.bayesian_pmf.model import BayesianPMF
from recsys_plugins.models.bayesian_pmf.settings import BayesianSettings
from recsys_plugins.models.fitting import ModelConfig
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.workflows.jobs import split_dataset
from recsys_plugins.workflows.rating_checks import RatingChecks

PARTS = ("train", "valid")
PLAIN = {"use_features": False, "taste_size": 0}
GIBBS = {
    "Gibbs, ratings only": PLAIN,
    "Gibbs, with taste": {"use_features": False},
    "Gibbs, with taste and features (default)": {},
}
ADVI = {
    **{
        f"ADVI, {name}": {"inference": "advi", "likelihood": name}
        for name in ("normal", "poisson", "negative-binomial")
    },
    "ADVI, classic preset": {"preset": "classic"},
}
# myFM takes minutes on large data, so there it is timed over a few sweeps.
MYFM_TIMED_SWEEPS = 10


def u1(folder):
    files = {"test": "u1.test", "users": "u.user", "items": "u.item"}
    return split_dataset(
        folder / "u1.base", "ratings", {f"dataset.{key}": folder / name for key, name in files.items()}
    )


def fit(split, **settings):
    """The checks on the fitted model, and the fit's seconds."""
    started = perf_counter()
    trained, _ = ModelConfig(BayesianPMF, BayesianSettings(**settings), DEFAULT_SEED).fit(split, PARTS)
    seconds = perf_counter() - started
    for note in trained.model.notes:
        print(f"{split.info.dataset}, {settings}: {note}", file=sys.stderr)
    return RatingChecks(trained, split), seconds


def fit_myfm(split, sweeps):
    """Its test RMSE and seconds, with as many factors as ours and a learnt prior for each side."""
    import myfm

    sizes = [split.user_ids.size, split.item_ids.size]

    def design(rows):
        sides = zip(sizes, ("user", "item"), strict=True)
        return sparse.hstack([sparse.identity(size, format="csr")[rows[side]] for size, side in sides], "csr")

    train, test = (split.rows(*parts).dropna(subset="rating") for parts in (PARTS, ["test"]))
    peer, inputs = myfm.MyFMRegressor(BayesianSettings().embedding_size), design(train)
    started = perf_counter()
    peer.fit(inputs, train["rating"].to_numpy(), n_iter=sweeps, n_kept_samples=sweeps * 4 // 5, group_shapes=sizes)
    seconds = perf_counter() - started
    predicted = peer.predict(design(test)).clip(train["rating"].min(), train["rating"].max())
    return np.sqrt(np.mean((predicted - test["rating"]) ** 2)), seconds


def row(*cells):
    print("|", " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def compare_fits(split, variants, epochs):
    sweeps = BayesianSettings(epochs=epochs).length
    peer_rmse, peer_seconds = fit_myfm(split, sweeps)
    header("fit", "train RMSE", "test RMSE", "90% coverage", "seconds", "time / myFM")
    for name, settings in variants.items():
        checks, seconds = fit(split, ranking="rating", epochs=epochs, **settings)
        test, report = checks.metrics("test"), checks.report(PARTS)
        times = f"{seconds:.1f}", f"{seconds / peer_seconds:.2f}"
        row(name, report.train["rmse"], test["rmse"], test["interval_coverage"], *times)
    row(f"myFM, ratings only, {sweeps} sweeps", "", peer_rmse, "", f"{peer_seconds:.1f}", "1")
    row("biases only", report.baseline_train["rmse"], report.baseline_test["rmse"], "", "", "")


def whole_fit(dataset, epochs):
    split = split_dataset(dataset, "ratings", {})
    checks, seconds = fit(split, epochs=epochs)
    test, report, model = checks.metrics("test"), checks.report(PARTS), checks.trained.model
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    saved = sum(array.nbytes for array in capture(model, copy=False).values()) / 1e6
    peer_seconds = fit_myfm(split, MYFM_TIMED_SWEEPS)[1] * model.settings.length / MYFM_TIMED_SWEEPS
    accuracy = test["rmse"], report.baseline_test["rmse"], test["interval_coverage"]
    costs = f"{seconds:.0f}", f"{seconds / peer_seconds:.2f}", f"{peak:,.0f}", f"{saved:.0f}"
    return split.info.dataset, f"{len(model.scorer.posterior.ratings):,}", *accuracy, *costs


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["myfm", "advi", "scale"])
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--epochs", type=int, help="for a quick check")
    arguments = parser.parse_args()
    if arguments.benchmark != "scale":
        compare_fits(u1(arguments.data[0]), GIBBS if arguments.benchmark == "myfm" else ADVI, arguments.epochs)
        return
    costs = "seconds", "time / myFM (extrapolated)", "peak MB", "saved MB"
    header("data", "ratings fitted", "RMSE", "biases only", "90% coverage", *costs)
    for dataset in arguments.data:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            row(*pool.submit(whole_fit, dataset, arguments.epochs).result())


if __name__ == "__main__":
    main()
