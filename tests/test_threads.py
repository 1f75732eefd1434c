import json
import os
import subprocess
import sys

import pytest

NAMES = ["OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "OPENBLAS_THREAD_TIMEOUT", "KMP_BLOCKTIME"]
# The settings only work if no numerical library has been loaded when they are made.
PROGRAM = f"""
import json, os, sys, recsys_plugins
assert not {{"numpy", "torch"}} & sys.modules.keys()
print(json.dumps([os.environ.get(name) for name in {NAMES[:3]}]))
"""


@pytest.mark.parametrize(
    ("users_settings", "expected"),
    [
        ({}, ["PASSIVE", "300", "16"]),
        ({"OMP_WAIT_POLICY": "ACTIVE"}, ["ACTIVE", None, "16"]),
        ({"GOMP_SPINCOUNT": "5", "OPENBLAS_THREAD_TIMEOUT": "26"}, [None, "5", "26"]),
    ],
)
def test_importing_the_package_limits_spinning_unless_the_user_has_chosen(users_settings, expected):
    environment = {name: value for name, value in os.environ.items() if name not in NAMES} | users_settings
    assert json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment)) == expected
