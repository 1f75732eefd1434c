"""The HTTP API. This package imports neither torch nor RecBole."""
