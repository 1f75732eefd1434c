"""Recommender experiments on RecBole."""

import os

from recsys_plugins.errors import UserError
from recsys_plugins.retrieval.recommender import Recommender
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.workflows.comparing import compare
from recsys_plugins.workflows.importing import import_lists
from recsys_plugins.workflows.running import run
from recsys_plugins.workflows.sweeping import sweep
from recsys_plugins.workflows.tuning import tune

__all__ = ["Experiment", "Recommender", "UserError", "compare", "import_lists", "run", "sweep", "tune"]

# These libraries report their use to their makers unless told not to before they are imported.
for _switch in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.setdefault(_switch, "1")
