"""Encoding of a volume in HU as a synthetic CT series."""

from collections.abc import Iterator

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage

from petlift.core.grid import LPS_TO_RAS, Grid
from petlift.core.volume import Volume
from petlift.io.dicom.derived import (
    build_study_header,
    copy_attributes,
    iter_positioned_slices,
    reorient_to_grid,
    set_pixels,
)
from petlift.io.dicom.read import DicomScan
from petlift.runtime.errors import DataError

AXIAL_GRID = Grid((1, 1, 1), LPS_TO_RAS)
"""The axis orientation of every CT series that petlift writes."""
_MAX_ABSOLUTE_HU = 2**15 - 1


def build_ct_images(volume: Volume, source: DicomScan) -> Iterator[Dataset]:
    """Yield the axial slices of `volume`, rounded to integer HU, in the study of `source`."""
    source_slices = source.stack.frames[0]
    header = build_study_header(source_slices[0], CTImageStorage, "CT")
    copy_attributes(
        source_slices[0], header, required="PatientPosition AcquisitionNumber", optional="SeriesDate SeriesTime"
    )
    header.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    header.KVP = volume.acquisition.kvp
    header.RescaleType = "HU"
    header.WindowCenter, header.WindowWidth = 400, 2000
    max_absolute_hu = np.abs(volume.array).max()
    if not max_absolute_hu < _MAX_ABSOLUTE_HU:
        raise DataError(
            f"CT values must have a magnitude below {_MAX_ABSOLUTE_HU:,} HU, got {max_absolute_hu:g}. "
            "Check the image's `unit`."
        )
    for image, values in iter_positioned_slices(reorient_to_grid(volume, AXIAL_GRID), header, source_slices):
        set_pixels(image, np.rint(values).astype(np.int16))
        yield image
