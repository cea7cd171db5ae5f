"""The site store: calls that were parsed once."""
