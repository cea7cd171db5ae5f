"""Expression beside methylation."""
