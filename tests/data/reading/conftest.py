from pathlib import Path

import pytest

from recsys_plugins import UserError
from recsys_plugins.data.loading import load_data
from recsys_plugins.settings import nest


@pytest.fixture
def write():
    def write(name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load(write):
    """Load a file's content, a path or a DataFrame. `columns__user=...` stands for `columns.user`."""

    def load(source, **settings):
        source = write("events.csv", source) if isinstance(source, str | bytes) else source
        return load_data(source, nest({key.replace("__", "."): value for key, value in settings.items()}))

    return load


@pytest.fixture
def rows(load):
    def rows(source, **settings):
        events = load(source, **settings).events.drop(columns=["session", "anonymous", "line"], errors="ignore")
        return events.astype(object).to_numpy().tolist()

    return rows


@pytest.fixture
def refusal(load):
    def refusal(source, **settings):
        with pytest.raises(UserError) as caught:
            load(source, **settings)
        return str(caught.value)

    return refusal
