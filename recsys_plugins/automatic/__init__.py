"""`recsys auto`: from a file to the best bundle that a budget of minutes allows."""
