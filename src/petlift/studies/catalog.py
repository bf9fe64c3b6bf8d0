"""The names of the studies. This module imports nothing, so `petlift study --list` is fast."""

STUDY_DESCRIPTIONS = {
    "wang2018": "3D c-GANs against ablations, three earlier methods and two of petlift's, on low- and full-dose pairs",
    "klaeser2019": "Pseudo-CT with L2, multi-hypothesis, imitation and physics losses, on prepared MR and CT",
    "phantom": "A simulated NEMA phantom against dose. With a cohort of pairs, also two models trained on that cohort",
}
"""Each key is also the name of a module in this package that defines `STUDY`."""
