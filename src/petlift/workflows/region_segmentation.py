"""The steps of `regions` that apply if it has no labels: the segmentation, and the default SUVR reference region."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petlift.core.volume import Volume
from petlift.evaluation.region_table import LabeledScan
from petlift.segmentation.automatic import MIN_COMPLETE_FRACTION, BrainSegmentation, segment_image
from petlift.segmentation.classes import TISSUE_NUMBERS, Contrast, find_tissue_index

_CEREBELLAR_CORTEX_NUMBERS = TISSUE_NUMBERS[find_tissue_index("Cerebellum-Cortex")].tolist()


@dataclass(frozen=True)
class SegmentedSubject:
    segmentation: BrainSegmentation
    labels: Volume
    """On the grid of the image that was segmented."""

    def select_default_suvr_region(self, scans: Sequence[LabeledScan]) -> list[int]:
        """Return the cerebellar cortex, or nothing if its mean would be wrong in any of `scans`."""
        segmented_ml = np.isin(self.labels.array, _CEREBELLAR_CORTEX_NUMBERS).sum() * self.labels.grid.voxel_ml
        for scan, labels in scans:
            values = scan.array[np.isin(labels.array, _CEREBELLAR_CORTEX_NUMBERS)].reshape(-1, scan.frame_count)
            # A scan can be padded with zeros or NaN beyond its FOV.
            acquired_ml = np.nan_to_num(values).any(axis=1).sum() * scan.grid.voxel_ml
            if scan.acquisition.attenuation_corrected is False or acquired_ml < MIN_COMPLETE_FRACTION * segmented_ml:
                return []
        return _CEREBELLAR_CORTEX_NUMBERS if self.segmentation.is_cerebellum_complete else []


def segment_subject(scan: Volume, t1: Volume | None, *, force: bool) -> SegmentedSubject:
    """Segment `t1`, or `scan` if there is none."""
    image, image_name, contrast = (t1, "`t1`", Contrast.T1) if t1 else (scan, "the scan", Contrast.PET)
    segmentation = segment_image(image, image_name, (contrast,), force=force)
    return SegmentedSubject(segmentation, segmentation.prediction.compute_labels(image.grid))
