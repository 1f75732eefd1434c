"""Each module holds one command, or a few that belong together. `cli.main` finds the modules by itself."""
