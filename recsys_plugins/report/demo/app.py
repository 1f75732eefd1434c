"""The script that Streamlit runs at every click. Its arguments are --out and, if one was named, an experiment."""

import sys
from pathlib import Path

from recsys_plugins.report.demo.navigation import show

show(*map(Path, sys.argv[1:]))
