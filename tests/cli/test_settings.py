from pathlib import Path

import pytest

from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.settings import parse_assignments
from recsys_plugins.workflows.jobs import plan_jobs
from tests.helpers import recsys


def settings_of(model, *assignments):
    return plan_jobs([model], parse_assignments(assignments), 0)[0].settings


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["TwoTowr"], "Did you mean 'TwoTower'"),
        (["BPR", "--set", "BPR.epoch=3"], "Did you mean 'epochs'"),
        (["BPR", "--set", "BRP.epochs=3"], "Did you mean 'BPR'"),
        (["BPR", "--set", "BPR.train_neg_sample_args.sample_nun=3"], "Did you mean 'sample_num'"),
        (["BPR", "--set", "BPR.epochs=many"], "BPR.epochs: Input should be a valid integer"),
        (["BPR", "--set", "BPR.embedding_size=0"], "BPR.embedding_size: Input should be greater than 0"),
        (["BPR", "--set", "BPR.learning_rate=nan"], "finite"),
        (["BPR", "--set", "BPR.epochs=open('evaluated','w')"], "valid integer"),
        (["BPR", "--set", "epochs=3"], "needs a prefix"),
        (["BPR", "--set", "BPR.epochs"], "KEY=VALUE"),
        (["BPR", "--seed", "-1"], "seed must be between"),
        (["missing.py:Model"], "does not exist"),
    ],
)
def test_a_mistake_is_named_before_any_work(arguments, message):
    outcome = recsys("run", *arguments)
    assert outcome.code == 1
    assert message in outcome.stderr
    assert list(Path().iterdir()) == []


def test_set_overrides_the_file_which_overrides_the_defaults():
    Path("configs/models").mkdir(parents=True)
    Path("configs/models/LightGCN.yaml").write_text("epochs: 5\nlearning_rate: 1e-2\n")
    settings = settings_of("lightgcn", "LightGCN.epochs=7")
    assert (settings["epochs"], settings["learning_rate"], settings["reg_weight"]) == (7, 0.01, 1e-5)


@pytest.mark.parametrize("text", ["32,16", "[32, 16]"])
def test_lists_take_either_spelling(text):
    assert settings_of("NeuMF", f"NeuMF.mlp_hidden_size={text}")["mlp_hidden_size"] == [32, 16]


def test_the_lead_metric_may_be_written_as_recbole_writes_it():
    assert load_protocol("loo", {"valid_metric": "Recall@10"}).lead_metric == "recall@10"
