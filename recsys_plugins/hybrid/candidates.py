"""The mixers that each method tries. Each member alone comes first: a mix has to beat them, not just tie."""

from collections.abc import Callable, Iterator, Sequence
from math import comb

from recsys_plugins.hybrid import boosting
from recsys_plugins.hybrid.judging import Judge
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.pipeline.mixers.boosted import Boosted
from recsys_plugins.pipeline.mixers.fusion import Fusion
from recsys_plugins.pipeline.mixers.logistic import Coefficients, Examples, Logistic
from recsys_plugins.pipeline.mixers.shares import Shares, all_splits
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.workflows.search import Search, Values

# Six members have 3,003 splits of ten slots, and seven have 8,008.
MAX_EXHAUSTIVE = 3003
_RANDOM_TRIALS = 20

# Given the fold of users that must have no say, if any, the mixers to choose from.
Candidates = Callable[[int | None], Iterator[Mixer]]


def shares(judge: Judge, trials: int) -> Candidates:
    names, slots = judge.members, judge.protocol.lead_k

    def mixer(counts: Sequence[int]) -> Shares:
        return Shares(shares=dict(zip(names, counts, strict=True)))

    def shares_from_weights(point: Values) -> Shares:
        # Each member takes its part of the slots that the stronger ones left.
        counts: list[int] = []
        for appetite in point.values():
            counts.append(round(appetite * (slots - sum(counts))))
        return mixer([*counts, slots - sum(counts)])

    def candidates(left_out: int | None) -> Iterator[Mixer]:
        yield from (mixer([slots * (name == alone) for name in names]) for alone in names)
        yield mixer([1] * len(names))
        if comb(slots + len(names) - 1, slots) <= MAX_EXHAUSTIVE:
            yield from map(mixer, sorted(all_splits(slots, len(names)), reverse=True))
        else:
            space: SearchSpace = {name: Range(low=0.0, high=1.0) for name in names[:-1]}
            yield from _searched(judge, left_out, space, shares_from_weights, trials)

    return candidates


def fusion(judge: Judge, trials: int) -> Candidates:
    strongest, *others = names = judge.members
    # Only the ratios of the weights matter, so the strongest member keeps 1.
    space: SearchSpace = {f"weight {name}": Range(low=0.01, high=2.0, log=True) for name in others}
    space["constant"] = Range(low=1, high=200, log=True)

    def mixer(point: Values) -> Fusion:
        weights = {strongest: 1} | {name: point[f"weight {name}"] for name in others}
        return Fusion(weights=weights, constant=point["constant"], depth=judge.depth)

    def candidates(left_out: int | None) -> Iterator[Mixer]:
        for alone in names:
            yield Fusion(weights={name: int(name == alone) for name in names}, depth=judge.depth)
        yield Fusion(weights=dict.fromkeys(names, 1), depth=judge.depth)
        yield from _searched(judge, left_out, space, mixer, trials)

    return candidates


def logistic(judge: Judge, trials: int) -> Candidates:
    examples = Examples(judge.pool, judge.pool_hits(), judge.depth)

    def candidates(left_out: int | None) -> Iterator[Mixer]:
        for alone in judge.members:
            coefficients = {name: Coefficients(rank=int(name == alone)) for name in judge.members}
            yield Logistic(coefficients=coefficients, depth=judge.depth)
        if fitted := examples.fit(judge.pool_rows(left_out)):
            yield fitted

    return candidates


def boosted(judge: Judge, trials: int) -> Candidates:
    names = judge.members
    examples = boosting.Examples(judge.lists, judge.targets, judge.context, judge.depth, judge.task)

    def candidates(left_out: int | None) -> Iterator[Mixer]:
        for alone in names:
            yield Boosted(members=[alone, *(name for name in names if name != alone)], depth=judge.depth)
        if ranker := examples.fit(judge.pool_rows(left_out)):
            yield Boosted(members=names, depth=judge.depth, ranker=ranker)

    return candidates


def _searched(
    judge: Judge, left_out: int | None, space: SearchSpace, build: Callable[[Values], Mixer], trials: int
) -> Iterator[Mixer]:
    search = Search(space, DEFAULT_SEED, _RANDOM_TRIALS)
    for _ in range(trials):
        if (point := search.ask()) is None:
            return
        yield (mixer := build(point))
        search.tell(point, -judge.merit(mixer, left_out))
