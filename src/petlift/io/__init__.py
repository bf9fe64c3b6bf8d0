"""Readers and writers, with one module for each file format."""
