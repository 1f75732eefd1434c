"""From a dataset to the one split that all models share."""
