"""Objects with lazy layers."""
