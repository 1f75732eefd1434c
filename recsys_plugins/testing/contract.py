"""What every model must do, as tests that pytest collects from a subclass."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.data.split import Split
from recsys_plugins.data.splitting.making import make_split
from recsys_plugins.data.stage import STAGES
from recsys_plugins.evaluation.metrics import per_user
from recsys_plugins.execution.job import Job
from recsys_plugins.models.base import Embeddings, Plugin, Ratings, Scoring
from recsys_plugins.models.fitting import ModelConfig
from recsys_plugins.models.registry import find_model
from recsys_plugins.models.trained import TrainedModel
from recsys_plugins.pipeline.requests import RequestReader
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.settings import DEFAULT_K, DEFAULT_SEED, validate
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.store.records import RunOutput
from recsys_plugins.testing.planted import planted_data
from recsys_plugins.testing.serving import check_serving
from recsys_plugins.testing.stock import run_in_stock
from recsys_plugins.workflows.training import train_and_test

_ROUNDING = 1e-4
_STANDARD_ERRORS = 3


class ModelContract:
    """The tests that every model must pass. Derive a class whose name starts with `Test`, and set `model`.

    Attributes:
        model: A name or `path/to/file.py:Class`, as for `recsys run`.
        settings: The model's settings for these tests, without its prefix.
        learns: Whether it must beat chance. Set this to False for a baseline that is meant to be at chance.
    """

    model: ClassVar[str]
    settings: ClassVar[dict[str, Any]] = {}
    learns: ClassVar[bool] = True

    def test_the_same_seed_gives_the_same_lists(self) -> None:
        """Two trainings with the same seed must give identical items and scores."""
        first, second = self._trained(), self._train(_planted_split())
        assert _same(first.valid, second.valid), "Two trainings differ. Seed every generator from config['seed']."
        assert _same(first.test, second.test), "Two trainings differ at test."

    def test_no_held_out_pair_is_seen(self) -> None:
        """Changing the validation and test rows must not change the scores of a model trained without them."""
        split = _planted_split()
        swapped = {name: split.parts[name].assign(item=np.roll(split.parts[name]["item"], 1)) for name in STAGES}
        scores = []
        for version in (split, replace(split, parts=split.parts | swapped)):
            trained = self._model_config().fit(version, ("train",), epochs=1)[0]
            scores.append(trained.scores(trained.dataset.query(split.stage("test").users)))
        assert np.array_equal(scores[0], scores[1]), (
            "The scores change with the held-out rows, or from one training to the next."
        )

    def test_no_seen_item_is_listed(self) -> None:
        """Each list must have its full length, no repeated item and no item from the user's history."""
        _check_lists(self._trained(), _planted_split())

    def test_a_reloaded_model_gives_the_saved_lists(self, tmp_path: Path) -> None:
        """A model that is saved and opened again must give the lists that were evaluated."""
        stage, saved = _planted_split().stage("test"), self._trained().test
        lists = self._reopened(tmp_path).lists(stage, stage.users, _planted_split().protocol.list_depth)
        assert _same(saved, lists), "Name all that fit() learns in other_parameter_name, or keep it in buffers."

    def test_tiny_catalogues(self) -> None:
        """The model must train and give valid lists with only a few users and items."""
        # In the first dataset, every user has every item.
        for split in (_planted_split(users=2, items=3, per_user=3), _planted_split(users=5, items=6, per_user=4)):
            _check_lists(self._train(split), split)

    def test_accuracy_on_planted_structure(self) -> None:
        """On `planted_data`, the hit rate must be clearly above chance, or must not be if `learns` is False."""
        split = _planted_split()
        stage = split.stage("test")
        chance = np.mean(DEFAULT_K / (len(split.item_ids) - stage.seen[stage.evaluated].getnnz(axis=1)))
        margin = _STANDARD_ERRORS * np.sqrt(chance * (1 - chance) / len(stage.evaluated))
        hit_rate = self._trained().record.test[f"hit@{DEFAULT_K}"]
        assert (hit_rate > chance + margin) == self.learns, f"The hit rate is {hit_rate:.3f}; chance is {chance:.3f}."

    def test_scores_do_not_depend_on_the_batch(self, tmp_path: Path) -> None:
        """A user's scores must be the same whether they are asked for alone or together with other users."""
        trained = self._reopened(tmp_path)
        query = trained.dataset.query(np.arange(1, 9))
        alone = np.concatenate([trained.scores(query.take(np.array([row]))) for row in range(len(query))])
        assert _close(trained.scores(query)[:, 1:], alone[:, 1:]), "A user's scores depend on the other users asked."

    def test_what_it_declares_is_true(self, tmp_path: Path) -> None:
        """Each declared capability must work, and the terms of any `contributions` must add up to the scores."""
        trained, reader = self._reopened(tmp_path), RequestReader(DataSnapshot.of(_planted_split()))
        model, declared, user = trained.model, trained.capabilities, reader.query("u0", None, None)
        assert not declared.embeddings or isinstance(model, Embeddings), "'embeddings' needs the base class Embeddings."
        assert not declared.ratings or isinstance(model, Ratings), "'ratings' needs the base class Ratings."
        if declared.history:
            one, other = (reader.query(None, items, None) for items in (["i0", "i4"], ["i1", "i5"]))
            assert (trained.scores(one) != trained.scores(other)).any(), "It declares 'history' but ignores it."
        if declared.features:
            one, other = (reader.query(None, None, {"interest": topic}) for topic in ("cooking", "music"))
            assert (trained.scores(one) != trained.scores(other)).any(), "It declares 'features' but ignores them."
        items = np.setdiff1d(np.arange(1, model.n_items), user.history.items)
        if isinstance(model, Scoring) and (found := model.contributions(user, items)):
            assert _close(found.terms.sum(axis=0), trained.scores(user)[0, items]), "Contributions must sum to scores."

    def test_what_is_served_is_what_was_evaluated(self, tmp_path: Path) -> None:
        """The exported scorer, the `Recommender` and the bundle must agree with the evaluated model."""
        trained = self._reopened(tmp_path)
        query = trained.dataset.query(np.arange(1, 9))
        assert trained.exported is None or _close(
            trained.exported.scores(query)[:, 1:], trained.scores(query)[:, 1:]
        ), "`export` must give the scores of `score`."
        check_serving(Experiment.create(_planted_split(), tmp_path).save(self._trained()), tmp_path / "bundle")

    def test_it_runs_in_stock_recbole(self, tmp_path: Path) -> None:
        """A plugin must train in unmodified RecBole, and reach about the same validation score there."""
        model_config, split = self._model_config(), _planted_split()
        if not issubclass(model_config.model_class, Plugin):
            return  # A plain RecBole model has no plugin hooks to check.
        given = model_config.settings.model_dump(mode="json", by_alias=True, exclude_unset=True)
        in_stock = run_in_stock(model_config.model_class, given, split, tmp_path)
        assert len(in_stock["model"].dataset) == len(split.parts["train"]), "It was given more than the training rows."
        # RecBole numbers the items differently, so random draws differ, and the figures agree only within chance.
        our_output, stage = self._trained(), split.stage("valid")
        by_user = per_user(our_output.valid, stage, [DEFAULT_K])[split.protocol.lead_metric]
        ours, theirs = by_user.mean(), in_stock["valid"][split.protocol.lead_metric]
        margin = _STANDARD_ERRORS * by_user.std() / np.sqrt(len(by_user))
        assert abs(theirs - ours) <= margin, f"Validation NDCG is {theirs:.3f} in stock RecBole, {ours:.3f} here."

    @classmethod
    def _model_config(cls) -> ModelConfig:
        spec = find_model(cls.model)
        return ModelConfig(spec.model_class, spec.settings(cls.settings), DEFAULT_SEED)

    @classmethod
    def _train(cls, split: Split) -> RunOutput:
        spec, settings = find_model(cls.model), cls._model_config().settings.model_dump(mode="json", by_alias=True)
        return train_and_test(split, Job(spec.name, spec.source, settings, DEFAULT_SEED))

    @classmethod
    @cache
    def _trained(cls) -> RunOutput:
        """Return the result of training on the planted data. The tests of one class share it."""
        return cls._train(_planted_split())

    def _reopened(self, folder: Path) -> TrainedModel:
        """Save the trained model in `folder`, and return it as read back from there."""
        saved = Experiment.create(_planted_split(), folder).save(self._trained())
        # The usual `reopen` would refuse a faulty plugin without saying which of these tests it fails.
        saved, model_config = Experiment(saved.experiment.path).run(saved.model), self._model_config()
        settings = validate(type(model_config.settings), saved.resolved_settings(), saved.model)
        return replace(model_config, settings=settings).reopen(saved.split, saved.record.trained_on, saved.weights())


@cache
def _planted_split(**sizes: int) -> Split:
    return make_split(planted_data(**sizes), load_protocol("loo", {}))


def _check_lists(output: RunOutput, split: Split) -> None:
    """Assert that every validation and test list is complete, and has no seen or repeated item."""
    for lists, parts in ((output.valid, ("train",)), (output.test, ("train", "valid"))):
        histories = split.histories(*parts)
        for user in range(1, split.user_ids.size):
            listed, seen = lists.items[user][lists.items[user] > 0], histories.take(np.array([user])).items
            assert not np.isin(listed, seen).any(), "A list holds an item that its user has seen."
            length = min(split.protocol.list_depth, len(split.item_ids) - len(seen))
            assert len(set(listed)) == len(listed) == length, "A list is short or repeats an item."


def _same(first: Lists, second: Lists) -> bool:
    return np.array_equal(first.items, second.items) and np.array_equal(first.scores, second.scores)


def _close(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two arrays of scores are equal apart from rounding errors."""
    return np.allclose(first, second, _ROUNDING, _ROUNDING * np.abs(second[np.isfinite(second)]).max(initial=0))
