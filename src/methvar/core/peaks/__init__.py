"""Counting and clustering of m6A peaks."""
