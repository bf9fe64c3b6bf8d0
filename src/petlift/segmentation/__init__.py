"""Brain masks and atlas-based labels."""
