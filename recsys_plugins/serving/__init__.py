"""The HTTP API. Imports neither torch nor RecBole."""
