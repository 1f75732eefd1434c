"""Confidence intervals for a mean over users, and tests of whether two models differ.

Where the values belong to clicks, `clusters` gives the session of each. The mean is still over clicks, but its
uncertainty comes from the differences between sessions, because the clicks of one session are not independent.

Where the metric is a ratio of sums, as revenue is, `weights` gives each value's part of the denominator, with a mean
of 1. The uncertainty then allows for the denominator being a sample too.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

import numpy as np

from recsys_plugins.settings import DEFAULT_SEED

CONFIDENCE = 0.95
RESAMPLES = 2000
_CELLS_AT_ONCE = 2**20
# A cluster with more than this share of all weight, such as a bot's session or a wholesaler, dominates the mean.
_LARGE_CLUSTER = 0.1

Interval = tuple[float, float]
Key = TypeVar("Key")


@dataclass(frozen=True)
class Difference:
    """A model's metric minus a baseline's, over the same users.

    Attributes:
        mean: The mean of the users' differences.
        relative: That mean as a share of the baseline's metric, or None if the baseline's is zero.
        ci: The 95% confidence interval of the mean, by Student's t. It is not corrected for multiple comparisons.
        p_value: The two-sided p-value for the hypothesis that there is no difference.
    """

    mean: float
    relative: float | None
    ci: Interval
    p_value: float

    @property
    def significant(self) -> bool:
        return self.p_value < 1 - CONFIDENCE

    @property
    def verdict(self) -> str:
        return ("better" if self.mean > 0 else "worse") if self.significant else "unclear"

    def to_json(self) -> dict[str, Any]:
        """Return the fields, and whether the difference is `significant`."""
        return asdict(self) | {"significant": self.significant}


def bootstrap_interval(
    values: np.ndarray, clusters: np.ndarray | None = None, weights: np.ndarray | None = None
) -> Interval:
    """Return a percentile bootstrap interval for the mean of the users' `values`, which lies between 0 and 1."""
    from scipy import stats

    is_ratio = clusters is not None or weights is not None
    samples = _sums_and_sizes(values, clusters, weights) if is_ratio else (values,)
    if (count := len(samples[0])) < 2:
        return 0.0, 1.0
    low, high = stats.bootstrap(
        samples,
        _ratio_of_sums if is_ratio else np.mean,
        paired=is_ratio,
        n_resamples=RESAMPLES,
        batch=max(_CELLS_AT_ONCE // count, 1),
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(DEFAULT_SEED),
    ).confidence_interval
    return float(low), float(high)


def paired_difference(
    values: np.ndarray, baseline: np.ndarray, clusters: np.ndarray | None = None, weights: np.ndarray | None = None
) -> Difference:
    """Compare the same users' values of a metric between 0 and 1 under two models, by a two-sided paired t-test."""
    from scipy import stats

    gaps = values - baseline
    mean, observations = float(gaps.mean()), len(gaps)
    relative = mean / float(baseline.mean()) if baseline.any() else None
    if clusters is not None or weights is not None:
        # These are one value for each user or session, with the same mean and with the ratio's standard error.
        sums, sizes = _sums_and_sizes(gaps, clusters, weights)
        deviations, shares = (sums - mean * sizes) / sizes.mean(), sizes / sizes.sum()
        observations = int(np.count_nonzero(sizes))
        if _LARGE_CLUSTER < shares.max() < 1:
            # A dominant cluster lies close to the mean, which makes the standard error look far too small.
            # The jackknife compares each cluster with the mean of the others instead.
            deviations *= (1 - shares.mean()) / (1 - shares)
            deviations -= deviations.mean()
        gaps = mean + deviations
    if observations < 2:
        return Difference(mean, relative, (-1.0, 1.0), 1.0)
    if np.allclose(gaps, mean):
        # The t-test is undefined if all users have the same difference, so the p-value is that of the sign test.
        return Difference(mean, relative, (mean, mean), 1.0 if np.isclose(mean, 0) else 0.5 ** (observations - 1))
    test = stats.ttest_1samp(gaps, 0)
    low, high = test.confidence_interval(CONFIDENCE)
    return Difference(mean, relative, (float(low), float(high)), float(test.pvalue))


def differences_from(
    baseline: np.ndarray,
    others: Mapping[str, np.ndarray],
    clusters: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> dict[str, Difference]:
    """Compare each of `others` with the baseline. Holm's method corrects the p-values for the number of tests."""
    raw = {name: paired_difference(values, baseline, clusters, weights) for name, values in others.items()}
    return corrected(raw)


def corrected(tests: Mapping[Key, Difference]) -> dict[Key, Difference]:
    """Return the differences with their p-values corrected for the number of tests, by Holm's method."""
    from statsmodels.stats.multitest import multipletests

    p_values = multipletests([gap.p_value for gap in tests.values()], method="holm")[1] if tests else []
    return {key: replace(gap, p_value=float(p)) for (key, gap), p in zip(tests.items(), p_values, strict=True)}


def _sums_and_sizes(
    values: np.ndarray, clusters: np.ndarray | None, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of the values in each cluster, and the sum of their weights, which by default are 1."""
    places = np.arange(len(values)) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    return np.bincount(places, values), np.bincount(places, weights)


def _ratio_of_sums(sums: np.ndarray, sizes: np.ndarray, axis: int) -> np.ndarray:
    # A resample may hold only users whose lines have no value. Its ratio counts as 0.
    return sums.sum(axis) / np.maximum(sizes.sum(axis), np.finfo(float).tiny)
