"""From sites to a matrix of counts, in memory or on disk."""
