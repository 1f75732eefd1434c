"""One module for each command, or for a few that belong together. All are found by `cli.main`."""
