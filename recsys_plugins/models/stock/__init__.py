"""RecBole's own models: their names, settings and adapters."""
