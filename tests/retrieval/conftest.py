from functools import partial

import pytest

from tests.retrieval.shop import bundle_in, experiment_in


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return experiment_in(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def bundle_of(tmp_path_factory):
    return partial(bundle_in, tmp_path_factory.getbasetemp())
