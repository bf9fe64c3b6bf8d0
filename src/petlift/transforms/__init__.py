"""Resampling, filters and morphology."""
