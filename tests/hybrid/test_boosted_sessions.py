from collections import Counter
from itertools import combinations, pairwise

import numpy as np
import pytest

import recsys_plugins as rp
from recsys_plugins.hybrid import validation
from recsys_plugins.hybrid.running import gain_on_test
from recsys_plugins.hybrid.stages import stage_context
from recsys_plugins.models.candidates import suitable_models
from recsys_plugins.pipeline.mixers.features import Candidates
from tests.helpers import clicks, split_of


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("clicks"), {"protocol.valid_fraction": 0.3}
    run = rp.run(["CoVisitation", "CosineCF"], clicks(sessions=500), protocol="next-click", settings=settings, out=out)
    return run.experiment, rp.tune_hybrid(run.experiment, method="boosted")


def test_auto_tries_covisitation_on_sessions_only(tuned):
    assert "CoVisitation" in suitable_models(tuned[0].split, True)
    assert "CoVisitation" not in suitable_models(split_of(clicks(sessions=20)), True)


def test_features_equal_a_plain_calculation_on_the_training_sessions(tuned):
    member, split = tuned[0].run("CoVisitation"), tuned[0].split
    candidates = Candidates.of({member.model: member.lists("valid")}, 20, 20, stage_context([member], "valid"))
    features = candidates.features(repeats=True, by_period=False, sessions=True)

    train, direct, soon, together = split.parts["train"], Counter(), Counter(), Counter()
    for _, session in train.groupby("user")["item"]:
        for (first, a), (second, b) in combinations(enumerate(session), 2):
            direct[a, b] += second == first + 1
            soon[a, b] += 1 / (second - first)
        for pair in combinations(sorted(set(session)), 2):
            together[frozenset(pair)] += session.nunique() ** -0.5
    counts = Counter(train["item"])
    for place in range(0, len(candidates.items), 37):
        item, history = candidates.items[place], split.stage("valid").history.take(candidates.rows[[place]]).items
        history = history.tolist()
        last, *earlier = recent = list(dict.fromkeys(history[::-1]))[:6]
        shares = [together[frozenset([other, item])] / (counts[other] + 3) for other in recent]
        expected = {
            "session: clicks": len(history),
            "session: share of repeats": 1 - len(set(history)) / len(history),
            "session: clicks on its last item": history.count(last),
            "item: rate of double clicks": direct[item, item] / (counts[item] + 5),
            "own: clicks in the session": history.count(item),
            "own: place from the session's start": history.index(item) + 1 if item in history else 0,
            "own: place from the session's end": history[::-1].index(item) + 1 if item in history else 0,
            "own: clicks right after the last item": list(pairwise(history)).count((last, item)),
            "with the last item: next": direct[last, item] / (counts[last] + 3),
            "with the last item: previous": direct[item, last] / (counts[last] + 3),
            "with the last item: soon after": soon[last, item] / (counts[last] + 3),
            "with the last item: together, of its own clicks": together[frozenset([last, item])] / (counts[item] + 3),
            "with the item before: together": shares[1] if earlier else 0,
            "with the session's items: together": np.mean(shares),
        }
        assert {name: features[name][place] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_the_mix_beats_its_members_and_serves_a_session_of_any_length(tuned):
    experiment, tuning = tuned
    results = rp.run_hybrid(experiment, tuning.choice)
    assert gain_on_test(results)[1].ci[0] > 0

    hybrid, split = results.runs[-1], experiment.split
    rp.export(hybrid, "bundle")
    bundle = rp.Bundle("bundle")
    bot = [f"i{item}" for item in np.arange(50_000) % 7] + ["i20", "i30"]
    assert {item["item_id"] for item in bundle.for_visitor(bot, k=2)["items"]} == {"i20", "i31"}

    # A list does not depend on the other sessions that are mixed with it, however long they are.
    context, saved = stage_context(results.runs[:-1], "test"), hybrid.lists("test")
    for row in split.stage("test").evaluated[:20, None]:
        lists = {run.model: run.lists("test").take(row) for run in results.runs[:-1]}
        assert np.array_equal(tuning.choice.mixer.mix(lists, 20, context.take(row)).items, saved.items[row, :20])


def test_choosing_on_a_sample_of_rows_leaves_the_cross_fitted_figures(tuned, monkeypatch):
    monkeypatch.setattr(validation, "_ROWS_TO_CHOOSE_ON", 200)
    assert rp.tune_hybrid(tuned[0], method="boosted").cross_fitted == tuned[1].cross_fitted
