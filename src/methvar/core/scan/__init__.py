"""Discovery of variable regions."""
