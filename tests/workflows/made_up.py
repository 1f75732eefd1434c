"""Made-up runs and data for tests of experiments."""

from pathlib import Path

import numpy as np

from recsys_plugins.core.ranking import rank
from recsys_plugins.data.stage import STAGES
from recsys_plugins.evaluation.metrics import mean_metrics
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.store.records import RunOutput, RunRecord
from tests.helpers import clustered_events, split_of

TOY = f"{Path(__file__).with_name('toy_model.py')}:Toy"
PLUGIN = """
from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.settings import Settings
import tools.signs

class MineSettings(Settings):
    power: int = 1

class Mine(FittedPlugin):
    Settings = MineSettings
    capabilities = Capabilities(history=True)
    search_space = {"power": [1, 2]}
    other_parameter_name = ["together"]

    def fit(self):
        seen = self.dataset.inter_matrix(form="csr")
        self.together = (seen.T @ seen).toarray() ** self.settings.power

    def score(self, query):
        return tools.signs.sign() * (query.history.matrix(self.n_items) @ self.together)
"""


def write_plugin(folder=".", sign=1):
    (tools := Path(folder, "tools")).mkdir(parents=True, exist_ok=True)
    (tools / "signs.py").write_text("def sign():\n    from .constants import SIGN\n    return SIGN\n")
    (tools / "__init__.py").write_text("")
    (tools / "constants.py").write_text(f"SIGN = {sign}\n")
    Path(folder, "mine.py").write_text(PLUGIN)
    return f"{folder}/mine.py:Mine"


def experiment_in(out, users=200, protocol="loo", **settings):
    return Experiment.create(split_of(clustered_events(users=users), protocol, **{"depth": 30} | settings), out)


def noisy_lists(split, stage_name, skill, seed):
    """Random scores, with `skill` added to the targets'."""
    stage = split.stage(stage_name)
    scores = np.random.default_rng([seed, STAGES.index(stage_name)]).normal(size=stage.targets.shape)
    allowed = stage.pool if stage.candidates is None else stage.candidates.toarray() > 0
    lists = rank(scores + skill * stage.targets.toarray(), split.protocol.list_depth, stage.seen, allowed)
    lists.items[~np.isin(np.arange(len(scores)), stage.users)] = 0
    return lists


def add_run(experiment, name, skill, seed, test_skill=None, **fields):
    split = experiment.split
    valid = noisy_lists(split, "valid", skill, seed)
    test = noisy_lists(split, "test", skill if test_skill is None else test_skill, seed)
    record = RunRecord(
        model=name,
        valid=mean_metrics(valid, split.stage("valid"), split.protocol.topk),
        test=mean_metrics(test, split.stage("test"), split.protocol.topk),
        seconds=1,
        versions={},
        **{"kind": "imported", "settings": {}} | fields,
    )
    return experiment.save(RunOutput(record, valid, test))


def events_file():
    clustered_events().to_csv("events.csv", index=False)
    return "events.csv"


def diary_lines():
    return [line.split(maxsplit=2) for line in Path("diary").read_text().splitlines()]
