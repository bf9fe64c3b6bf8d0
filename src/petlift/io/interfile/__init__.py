"""Sinograms and images in the Interfile dialects of STIR and Siemens."""
