"""Errors, progress callbacks, threads, devices, executors and kernel compilation."""
