"""What users do with models: fit, run, compare, tune, sweep and study them."""
