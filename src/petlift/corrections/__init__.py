"""Attenuation, normalisation, scatter and randoms terms of the acquisition model."""
