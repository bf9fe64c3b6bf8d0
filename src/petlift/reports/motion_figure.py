"""The figure of `petlift realign`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from petlift.evaluation.motion_table import ROTATION_COLUMNS, TRANSLATION_COLUMNS, compute_motion_columns
from petlift.registration.motion import FrameMotion

_TRANSLATION_LABELS = ("x (right)", "y (anterior)", "z (superior)")
_ROTATION_LABELS = ("x (nose up)", "y (right ear down)", "z (nose left)")


def plot_motion(motion: FrameMotion, path: Path) -> None:
    """Write a PNG of the translations, the rotations and the displacement against the frame number."""
    columns, frame_numbers = compute_motion_columns(motion), np.arange(len(motion.transforms)) + 1
    is_measured = np.isfinite(motion.displacements_mm)
    figure = Figure(figsize=(8.5, 7))
    figure.subplots_adjust(left=0.09, right=0.77, bottom=0.08, top=0.91, hspace=0.1)
    figure.suptitle(motion.format_summary(), wrap=True, fontsize=11)
    translation_panel, rotation_panel, displacement_panel = panels = figure.subplots(3, sharex=True)
    for panel, names, labels, y_label in (
        (translation_panel, TRANSLATION_COLUMNS, _TRANSLATION_LABELS, "translation, mm"),
        (rotation_panel, ROTATION_COLUMNS, _ROTATION_LABELS, "rotation, degrees"),
    ):
        for name, label in zip(names, labels, strict=True):
            panel.plot(frame_numbers, columns[name], ".-", label=label)
        panel.update_datalim([(1, -1), (1, 1)])  # A still head's noise must not fill the panel.
        panel.set_ylabel(y_label)
    for mask, label, color in (
        (motion.is_moved, "corrected", "tab:red"),
        (is_measured & ~motion.is_moved, "unchanged", "0.3"),
    ):
        values_mm, errors_mm = motion.displacements_mm[mask], motion.uncertainties_mm[mask]
        displacement_panel.errorbar(frame_numbers[mask], values_mm, errors_mm, fmt="o", color=color, label=label, ms=4)
    displacement_panel.update_datalim([(1, 2)])
    displacement_panel.set(xlabel="frame", ylabel="displacement, mm", xlim=(0.5, len(frame_numbers) + 0.5), ylim=0)
    displacement_panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    for panel in panels:
        for position, number in enumerate(frame_numbers[~is_measured]):
            is_labeled = panel is displacement_panel and position == 0
            panel.axvspan(number - 0.5, number + 0.5, color="0.88", lw=0, label="unmeasurable" if is_labeled else None)
        panel.grid(axis="y", alpha=0.3)
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.savefig(path, dpi=100)
