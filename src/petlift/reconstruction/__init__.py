"""Objective functions, priors and reconstruction algorithms."""
