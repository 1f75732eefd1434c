"""The script that Streamlit runs at every click. Its arguments are the --out folder and, optionally, an experiment."""

import sys
from pathlib import Path

from recsys_plugins.report.demo.navigation import show

show(*map(Path, sys.argv[1:]))
