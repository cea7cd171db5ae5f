"""Weighted factor analysis of cells."""
