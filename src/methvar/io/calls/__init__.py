"""From a cell's files to its sites."""
