"""One module of timed cases for each part of the package."""
