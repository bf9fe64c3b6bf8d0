"""Scores of estimates against reference images. Results are data; `petlift.reports` renders them."""
