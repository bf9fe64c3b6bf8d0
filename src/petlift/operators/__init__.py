"""Linear operators, projectors and the acquisition model."""
