"""Recommender experiments on RecBole."""

from recsys_plugins.errors import UserError
from recsys_plugins.experiments.running import run
from recsys_plugins.experiments.store import Experiment

__all__ = ["Experiment", "UserError", "run"]
