"""Passes over the counts, and the sums and summaries that every method starts from."""
