"""Replications of the experiments of Wang et al. 2018 and Kläser et al. 2019, and a NEMA phantom study."""
