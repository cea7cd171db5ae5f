"""The genome's vocabulary: chromosome names, contexts, sites and intervals."""
