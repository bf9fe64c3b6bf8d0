"""Plots, and self-contained HTML reports from the Jinja2 templates in `templates`."""
