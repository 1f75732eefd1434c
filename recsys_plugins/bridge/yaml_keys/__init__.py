"""A RecBole user's YAML file, given to `--config`, as our dataset, protocol and model settings."""
