"""`recsys auto`: finds the best model for a dataset within a time budget, and exports it as a bundle."""
