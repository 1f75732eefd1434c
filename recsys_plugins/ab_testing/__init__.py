"""Compare the arms of a live A/B test, from the server's log and the events that followed."""
