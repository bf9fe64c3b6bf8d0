"""Rigid, affine and deformable registration, and alignment checks."""
