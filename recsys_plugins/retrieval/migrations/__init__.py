"""Convert bundles of earlier format versions as they are read."""
