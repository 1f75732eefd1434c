"""Train, evaluate and save models. The same as `recsys run`."""

import sys

from recsys_plugins.cli.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
