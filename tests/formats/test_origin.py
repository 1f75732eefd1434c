"""An experiment remembers where its data came from, whichever version saved it."""

import json
import shutil
from pathlib import Path

import pytest

from recsys_plugins import Experiment
from recsys_plugins.report.commands import CommandBuilder
from recsys_plugins.store.origin import load_origin, save_origin
from tests.helpers import clustered_events
from tests.workflows.made_up import experiment_in

SETTINGS = {"columns": {"user": "who"}, "name": "[2024] a=b", "items": "my items.csv", "users": None}
OPTIONS = [
    *("--dataset", "orders.csv", "--set", 'dataset.columns={"user": "who"}', "--set", "dataset.name=[2024] a=b"),
    *("--set", "dataset.items=my items.csv", "--set", "dataset.users=null"),
]


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_command_line_becomes_a_dataset_and_its_settings(version):
    shutil.unpack_archive(Path(__file__).with_name(f"version-{version}.zip"))
    experiment = Experiment.latest()
    assert load_origin(experiment) == ("shop", {})
    (experiment.path / "origin.json").write_text(json.dumps({"format_version": version, "options": OPTIONS}))
    assert load_origin(experiment) == ("orders.csv", SETTINGS)
    assert CommandBuilder(experiment).dataset == OPTIONS


def test_the_first_origin_with_a_path_is_kept():
    experiment = experiment_in("saved", users=20)
    save_origin(experiment, clustered_events(users=2), {})
    assert load_origin(experiment) is None
    save_origin(experiment, Path("orders.csv"), SETTINGS | {"items": Path("my items.csv")})
    save_origin(experiment, "copy.csv", {})
    assert load_origin(experiment) == ("orders.csv", SETTINGS)
    assert CommandBuilder(experiment).dataset == OPTIONS
