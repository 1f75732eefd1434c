"""Recommender experiments on RecBole."""

import os
from importlib import import_module
from typing import Any

# Each name and its home. It is imported on first use, so that a server loads nothing of training or file reading.
_HOMES = {
    "Bundle": "retrieval.bundle:Bundle",
    "Capabilities": "models.capabilities:Capabilities",
    "Embeddings": "models.base:Embeddings",
    "Experiment": "store.experiment:Experiment",
    "FittedPlugin": "models.base:FittedPlugin",
    "FoldIn": "models.fold_in:FoldIn",
    "Plugin": "models.base:Plugin",
    "Ratings": "models.base:Ratings",
    "Recommender": "retrieval.recommender:Recommender",
    "UserError": "errors:UserError",
    "auto": "automatic.running:auto",
    "compare": "workflows.comparing:compare",
    "export": "retrieval.export:export",
    "import_lists": "workflows.importing:import_lists",
    "register": "models.registration:register",
    "run": "workflows.running:run",
    "run_fixed_shares": "hybrid.running:run_fixed_shares",
    "run_hybrid": "hybrid.running:run_hybrid",
    "study": "workflows.studying:study",
    "sweep": "workflows.sweeping:sweep",
    "tune": "workflows.tuning:tune",
    "tune_hybrid": "hybrid.tuning:tune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, original = _HOMES[name].partition(":")
    return getattr(import_module(f"{__name__}.{module}"), original)


def __dir__() -> list[str]:
    return __all__


# These libraries report their use to their makers unless told not to before they are imported.
for _switch in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.setdefault(_switch, "1")
