"""Tests of differences between groups of cells."""
