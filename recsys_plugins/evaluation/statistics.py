"""How sure a mean over users is, and whether two models differ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from recsys_plugins.settings import DEFAULT_SEED

CONFIDENCE = 0.95
RESAMPLES = 2000
_CELLS_AT_ONCE = 2**20

Interval = tuple[float, float]


@dataclass(frozen=True)
class Difference:
    """A model's metric minus a baseline's, over the same users."""

    mean: float
    relative: float | None  # as a share of the baseline's figure, unless that is zero
    ci: Interval  # Student's, for this comparison alone
    p_value: float

    @property
    def significant(self) -> bool:
        return self.p_value < 1 - CONFIDENCE

    @property
    def verdict(self) -> str:
        return ("better" if self.mean > 0 else "worse") if self.significant else "unclear"


def bootstrap_interval(values: np.ndarray) -> Interval:
    """The percentile interval of the mean of a metric between 0 and 1, resampling users."""
    from scipy import stats

    if len(values) < 2:
        return 0.0, 1.0
    low, high = stats.bootstrap(
        (values,),
        np.mean,
        n_resamples=RESAMPLES,
        batch=max(_CELLS_AT_ONCE // len(values), 1),
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(DEFAULT_SEED),
    ).confidence_interval
    return float(low), float(high)


def paired_difference(values: np.ndarray, baseline: np.ndarray) -> Difference:
    """A two-sided paired t-test of a metric between 0 and 1."""
    from scipy import stats

    gaps = values - baseline
    mean = float(gaps.mean())
    relative = mean / float(baseline.mean()) if baseline.any() else None
    if len(gaps) < 2:
        return Difference(mean, relative, (-1.0, 1.0), 1.0)
    if np.allclose(gaps, mean):
        # Without spread the t-test is undefined, and the sign test is what remains.
        return Difference(mean, relative, (mean, mean), 1.0 if np.isclose(mean, 0) else 0.5 ** (len(gaps) - 1))
    test = stats.ttest_rel(values, baseline)
    low, high = test.confidence_interval(CONFIDENCE)
    return Difference(mean, relative, (float(low), float(high)), float(test.pvalue))


def differences_from(baseline: np.ndarray, others: Mapping[str, np.ndarray]) -> dict[str, Difference]:
    """Paired differences, with p-values corrected for their number by Holm's method."""
    from statsmodels.stats.multitest import multipletests

    raw = {name: paired_difference(values, baseline) for name, values in others.items()}
    corrected = multipletests([gap.p_value for gap in raw.values()], method="holm")[1] if raw else []
    return {name: replace(gap, p_value=float(p)) for (name, gap), p in zip(raw.items(), corrected, strict=True)}
