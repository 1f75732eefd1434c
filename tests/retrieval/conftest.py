from functools import partial

import pytest

from recsys_plugins.indexing import benchmark, check, timing
from recsys_plugins.retrieval import calibration
from tests.retrieval.shop import bundle_in, experiment_in


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return experiment_in(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def bundle_of(tmp_path_factory):
    return partial(bundle_in, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module", autouse=True)
def quick_indexes():
    """Build indexes in this process, since each child takes seconds to start, and time fewer queries.

    `test_no_process_has_both_faiss_and_torch` runs in a new interpreter, and so still covers the child processes.
    """
    with pytest.MonkeyPatch.context() as patch:
        for module in (calibration, check):
            patch.setattr(module, "in_child_process", lambda function, *arguments: function(*arguments))
        for module in (benchmark, check):
            patch.setattr(module, "time_each", partial(timing.time_each, count=50))
        yield
