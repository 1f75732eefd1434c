"""Intervals and tests for arms, which are independent groups of users."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from recsys_plugins.evaluation.statistics import CONFIDENCE, Difference, Interval

Key = TypeVar("Key")


def mean_interval(values: np.ndarray) -> Interval:
    """Return an interval for the mean of at least two values: Wilson's for booleans, and Student's for numbers."""
    if values.dtype == bool:
        low, high = proportion_confint(values.sum(), len(values), 1 - CONFIDENCE, method="wilson")
        return float(low), float(high)
    low, high = _t_interval(float(values.mean()), values.std(ddof=1) / np.sqrt(len(values)), len(values) - 1)
    return (max(low, 0.0) if values.min() >= 0 else low), high


def unpaired_difference(values: np.ndarray, control: np.ndarray) -> Difference:
    """Compare the means of two arms of at least two users each, by a two-sided t-test.

    The test takes the larger of Welch's standard error and the one from both arms' values together. When few users buy
    and one arm is small, each of them alone would often find a difference between equal arms: Welch's when the small
    arm has no buyer, and the other when it has a big one.
    """
    mean, control_mean = float(values.mean() - control.mean()), float(control.mean())
    relative = mean / control_mean if control_mean > 0 else None
    welch = values.var(ddof=1) / len(values) + control.var(ddof=1) / len(control)
    pooled = np.concatenate([values, control]).var(ddof=1) * (1 / len(values) + 1 / len(control))
    error, degrees_of_freedom = np.sqrt(max(welch, pooled)), len(values) + len(control) - 2
    p_value = float(2 * stats.t.sf(abs(mean) / error, degrees_of_freedom)) if error else 1.0
    return Difference(mean, relative, _t_interval(mean, error, degrees_of_freedom), p_value)


def corrected_together(differences: Mapping[Key, Difference]) -> dict[Key, Difference]:
    """Correct the p-values by Holm's method, so that equal arms show any difference at most one time in twenty."""
    p_values = multipletests([gap.p_value for gap in differences.values()], method="holm")[1] if differences else []
    return {key: replace(gap, p_value=float(p)) for (key, gap), p in zip(differences.items(), p_values, strict=True)}


def sizes_p_value(sizes: list[int], shares: list[float]) -> float:
    """Return the p-value of a chi-squared test of whether the arms' numbers of users fit their shares."""
    return float(stats.chisquare(sizes, np.array(shares) / sum(shares) * sum(sizes)).pvalue)


def _t_interval(mean: float, error: float, degrees_of_freedom: int) -> Interval:
    margin = float(error * stats.t.ppf((1 + CONFIDENCE) / 2, degrees_of_freedom))
    return mean - margin, mean + margin
