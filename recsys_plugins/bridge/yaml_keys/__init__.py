"""Translate a RecBole YAML file, given to `--config`, into our dataset, protocol and model settings."""
