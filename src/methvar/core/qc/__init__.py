"""Which cells have failed: by depth, by bisulfite conversion, and as doublets."""
