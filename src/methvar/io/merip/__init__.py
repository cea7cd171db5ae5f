"""MeRIP-seq reads and counts."""
