import shlex

import pytest

from recsys_plugins import errors


def test_without_a_project_folder_the_advice_names_the_extras_own_packages(monkeypatch, tmp_path):
    monkeypatch.setattr(errors, "_PROJECT", tmp_path)
    with pytest.raises(errors.UserError) as caught:
        errors.require_extra("cluster", "no_such_module")
    pip, install, package = shlex.split(str(caught.value).partition("Run: ")[2])
    assert (pip, install, package.partition(">=")[0]) == ("pip", "install", "distributed")
