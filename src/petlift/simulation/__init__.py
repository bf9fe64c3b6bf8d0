"""Simulated subjects and phantoms with known ground truth, and their PET, MR and CT images."""
