"""From a request to a list: scorers, filters, mixer and fallback. Imports neither torch nor RecBole."""
