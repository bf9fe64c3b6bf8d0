"""Cohorts, manifests, BIDS data sets and splits."""
