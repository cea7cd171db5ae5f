"""Tests of differences between groups of cells: the default in `joint`, the paper's in `scmet`, and `fisher`."""
