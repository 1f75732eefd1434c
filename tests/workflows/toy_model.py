"""A model that is quick, depends on its settings and on the global seed, and misbehaves on request."""

import os
from pathlib import Path

import numpy as np

from recsys_plugins.models.base import FittedPlugin
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range
from recsys_plugins.settings import Settings


class ToySettings(Settings):
    noise: float = 3.0
    power: int = 1
    mood: str = "fine"  # or "fails", "dies" or "dies once"
    diary: str | None = None  # a file that gains a line with each training
    interrupt_at: int | None = None  # the line of the diary at which the user presses Ctrl-C
    steps: list[int] = [1]


class Toy(FittedPlugin):
    Settings = ToySettings
    capabilities = Capabilities(history=True)
    search_space = {"noise": Range(low=0.01, high=10, log=True), "power": [1, 2]}
    other_parameter_name = ["weights"]

    def fit(self):
        settings, trainings = self.settings, 0
        if settings.diary:
            with Path(settings.diary).open("a") as diary:
                diary.write(f"{os.getpid()} {os.environ.get('OMP_NUM_THREADS')} {__file__}\n")
            trainings = len(Path(settings.diary).read_text().splitlines())
        if settings.mood == "fails":
            raise RuntimeError("out of sorts")
        if settings.mood == "dies" or (settings.mood == "dies once" and trainings == 3):
            os._exit(9)
        if trainings == settings.interrupt_at:
            raise KeyboardInterrupt
        seen = self.dataset.inter_matrix(form="csr")
        together = (seen.T @ seen).toarray() ** settings.power
        self.weights = together + settings.noise * together.std() * np.random.normal(size=together.shape)

    def score(self, query):
        return query.history.matrix(self.n_items) @ self.weights
