"""Lets plugins run in unmodified RecBole, which then does the loading, the splitting and the evaluation."""
