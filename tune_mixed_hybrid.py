"""Choose a mix of saved models on validation. The same as `recsys tune-hybrid`."""

import sys

from recsys_plugins.cli.main import main

if __name__ == "__main__":
    main(["tune-hybrid", *sys.argv[1:]])
