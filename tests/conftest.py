import gc

import pytest
from hypothesis import settings

from recsys_plugins.workflows.jobs import split_dataset
from tests.helpers import ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A folder's tests share costly fixtures, so they stay in one process."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture(scope="module", autouse=True)
def quick_garbage_collection():
    """Exempt the objects of imported libraries from garbage collection.

    statsmodels collects garbage whenever it corrects p-values, which is slow if it has to go through all of torch.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.fixture(scope="session")
def ml100k_loo():
    return split_dataset("ml-100k", "loo", {})


@pytest.fixture(scope="session")
def ml100k_ratio():
    return split_dataset("ml-100k", "ratio", {})
