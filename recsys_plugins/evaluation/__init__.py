"""The metrics of lists and of predicted ratings, and the statistics that compare them. It imports no torch."""
