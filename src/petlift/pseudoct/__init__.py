"""Pseudo-CT synthesis from MR, trained with a loss on the attenuation-corrected PET (Kläser et al. 2019)."""
