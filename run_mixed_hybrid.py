"""Run the chosen mix once on test. The same as `recsys run-hybrid`."""

import sys

from recsys_plugins.cli.main import main

if __name__ == "__main__":
    main(["run-hybrid", *sys.argv[1:]])
