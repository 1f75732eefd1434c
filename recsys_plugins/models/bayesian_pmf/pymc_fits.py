"""Fit the models with PyMC: by ADVI for data of any size, or by NUTS for small data."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import arviz
import numpy as np
import pymc as pm
import pytensor
from scipy import sparse

from recsys_plugins.console import logger, track
from recsys_plugins.errors import UserError
from recsys_plugins.models.bayesian_pmf.declarations import exposure_model, rating_model
from recsys_plugins.models.bayesian_pmf.diagnostics import Probes, bound_failures, r_hat_failures
from recsys_plugins.models.bayesian_pmf.problem import DRAWN, SIDES, Draw, DrawStore, RatingProblem
from recsys_plugins.models.bayesian_pmf.settings import START_SD, BayesianSettings

MAX_NUTS_RATINGS = 5000
_CHAINS = 2
_TARGET_ACCEPT = 0.9
_MIN_EFFECTIVE_DRAWS = 100
_MIN_STEPS_AN_EPOCH = 20
# ADVI's learning rate is constant for this share of its steps, and then falls linearly to 0.
_STEADY_SHARE = 0.7
_EXPOSURE_DRAWS = 100

ParameterPoint = dict[str, np.ndarray]


def fit_advi(problem: RatingProblem, rng: np.random.Generator) -> tuple[Draw, list[str]]:
    """Fit by mean-field ADVI on minibatches. Return the draws that are kept and the convergence checks that failed."""
    settings, n_ratings = problem.settings, len(problem.observed)
    model = rating_model(problem, centred=True, batch_size=settings.train_batch_size)
    # Factors that all start at 0 would stay there.
    start = {f"{side}_rows": rng.normal(0, START_SD, (len(problem.sides[side]), problem.width)) for side in SIDES}
    steps = settings.length * max(math.ceil(n_ratings / settings.train_batch_size), _MIN_STEPS_AN_EPOCH)
    sample, failures = _advi(model, start, steps, settings.learning_rate, n_ratings, rng)
    store, values = DrawStore(problem, settings.draws), _evaluator(model, DRAWN)
    for number in store.slots:
        store.offer(number, values(sample()))
    return store.arrays, failures


def fit_exposure_advi(
    chosen: sparse.csr_matrix, settings: BayesianSettings, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return what `exposure.fit_cavi` does, but fitted by ADVI, whose posteriors are log-normal and not Gamma."""
    size, steps = settings.exposure_size, settings.exposure_epochs * _MIN_STEPS_AN_EPOCH
    model, level = exposure_model(chosen, size), math.sqrt(chosen.mean() / size)
    start = {name: level * rng.uniform(0.5, 1.5, (n, size)) for name, n in zip(SIDES, chosen.shape, strict=True)}
    sample, failures = _advi(model, start, steps, settings.learning_rate, chosen.nnz, rng)
    values, totals = _evaluator(model, ("item",)), np.zeros((2, chosen.shape[1], size), np.float32)
    for _ in range(_EXPOSURE_DRAWS):
        items = values(sample())["item"]
        totals += [items, np.log(items)]
    return {"means": totals[0] / _EXPOSURE_DRAWS, "geometric_means": np.exp(totals[1] / _EXPOSURE_DRAWS)}, failures


def fit_nuts(problem: RatingProblem, rng: np.random.Generator) -> tuple[Draw, list[str]]:
    """Fit by NUTS, with the first half of each chain as warm-up. Return the kept draws and the checks that failed."""
    if len(problem.observed) > MAX_NUTS_RATINGS:
        raise UserError(
            f"NUTS is for up to {MAX_NUTS_RATINGS:,} ratings, and this data has {len(problem.observed):,}. "
            "Use --set BayesianPMF.inference=auto."
        )
    length = max(problem.settings.length // 2, 1)
    trace = sample_nuts(rating_model(problem, centred=False), DRAWN, length, rng)
    arrays = {name: trace.posterior[name].to_numpy() for name in DRAWN}
    store, probes, predictions = DrawStore(problem, _CHAINS * length), Probes(problem, rng), []
    for number, place in enumerate(np.ndindex(_CHAINS, length)):
        draw = {name: values[place] for name, values in arrays.items()}
        store.offer(number, draw)
        predictions.append(probes(draw))

    with _quietly():
        watched = arviz.convert_to_dataset(np.reshape(predictions, (_CHAINS, length, -1)))
        failures = r_hat_failures(arviz.rhat(watched)["x"].to_numpy())
        effective = np.nan_to_num(arviz.ess(watched)["x"].to_numpy()).min()
    if effective < _MIN_EFFECTIVE_DRAWS:
        failures.append(f"a prediction rests on only {effective:.0f} effective draws")
    if divergences := int(trace.sample_stats["diverging"].sum()):
        failures.append(f"{divergences} of {_CHAINS * length} transitions diverged")
    return store.arrays, failures


def sample_nuts(model: pm.Model, names: tuple[str, ...], length: int, rng: np.random.Generator) -> Any:
    """Return `length` draws a chain of the variables in `names`, after as many tuning steps."""
    logger.info("Sampling with NUTS.")
    with _quietly():
        return pm.sample(
            draws=length,
            tune=length,
            chains=_CHAINS,
            cores=1,
            target_accept=_TARGET_ACCEPT,
            var_names=names,
            random_seed=rng,
            progressbar=False,
            compute_convergence_checks=False,
            model=model,
        )


def _advi(
    model: pm.Model, start: ParameterPoint, steps: int, learning_rate: float, n_rows: int, rng: np.random.Generator
) -> tuple[Callable[[], ParameterPoint], list[str]]:
    """Run ADVI. Return a function that draws from the fitted approximation, and the convergence checks that failed."""
    spreads = {name: np.full(values.size, START_SD) for name, values in model.initial_point().items()}
    rate, losses = pytensor.shared(learning_rate), np.empty(steps)
    with _quietly(), model:
        advi = pm.ADVI(start=start, start_sigma=spreads, random_seed=int(rng.integers(2**30)))
        step = advi.objective.step_function(obj_optimizer=pm.adam(learning_rate=rate), score=True)
        for number in track(range(steps), "Fitting by ADVI"):
            rate.set_value(learning_rate * min((1 - number / steps) / (1 - _STEADY_SHARE), 1))
            losses[number] = step()
            if not np.isfinite(losses[number]):
                raise UserError("ADVI diverged. Try a lower BayesianPMF.learning_rate.")
    approximation = advi.approx
    means, deviations = approximation.mean.eval(), approximation.std.eval()

    def sample() -> ParameterPoint:
        flat = rng.normal(means, deviations)
        return {name: flat[place].reshape(shape) for name, place, shape, _ in approximation.ordering.values()}

    # PyMC scales the loss of a minibatch down to the batch's size.
    per_rating = losses * float(approximation.symbolic_normalizing_constant.eval()) / n_rows
    return sample, bound_failures(per_rating[: int(steps * _STEADY_SHARE)])


def _evaluator(model: pm.Model, names: tuple[str, ...]) -> Callable[[ParameterPoint], Draw]:
    """Return a function that computes the named variables at a point in PyMC's unconstrained space."""
    outputs = model.replace_rvs_by_values([model[name] for name in names])
    function = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
    return lambda point: dict(zip(names, function(point), strict=True))


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence PyMC's log and warnings, whose advice does not apply here. Our own checks report the problems."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
