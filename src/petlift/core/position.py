"""The transform between scanner and patient coordinates."""

from dataclasses import dataclass, replace

import numpy as np

from petlift.core.arrays import Array, Vector3
from petlift.core.volume import Volume
from petlift.runtime.errors import ArgumentError

# The signs that map the scanner's x, y and z to right, anterior and superior. The axial direction is STIR's: for a
# head-first patient, ring 0 is at the top of the head.
_AXIS_SIGNS = {"HFS": (-1, 1, -1), "HFP": (1, -1, -1), "FFS": (1, 1, 1), "FFP": (-1, -1, 1)}


@dataclass(frozen=True)
class Position:
    """The position of the patient in the scanner.

    Attributes:
        posture: The DICOM PatientPosition: `HFS`, `HFP`, `FFS` or `FFP` (head or feet first, supine or prone).
        isocentre_mm: The centre of the scanner's FOV in patient coordinates (RAS).

    Raises:
        ArgumentError: `posture` is unknown, or `isocentre_mm` is not three finite numbers.
    """

    posture: str = "HFS"
    isocentre_mm: Vector3 = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        if self.posture not in _AXIS_SIGNS:
            # The value is omitted because it can be free text from a header.
            raise ArgumentError(f"The patient position, `posture`, must be one of {', '.join(_AXIS_SIGNS)}.")
        if not (np.shape(self.isocentre_mm) == (3,) and np.isfinite(self.isocentre_mm).all()):
            raise ArgumentError(f"`isocentre_mm` must be finite x, y and z coordinates, got {self.isocentre_mm}.")

    def to_patient(self, volume: Volume) -> Volume:
        """Transform an image to patient coordinates, without interpolation.

        Args:
            volume: An image in scanner coordinates.

        Returns:
            The image with its axes reoriented to RAS.
        """
        return replace(volume, affine=self._scanner_to_patient @ volume.affine).reorient_to_ras()

    def to_scanner(self, volume: Volume) -> Volume:
        """Transform an image to scanner coordinates, without interpolation.

        Args:
            volume: An image in patient coordinates.

        Returns:
            The image with its axes reoriented to the scanner's x, y and z.
        """
        return replace(volume, affine=np.linalg.inv(self._scanner_to_patient) @ volume.affine).reorient_to_ras()

    @property
    def _scanner_to_patient(self) -> Array:
        matrix = np.diag([*_AXIS_SIGNS[self.posture], 1.0])
        matrix[:3, 3] = self.isocentre_mm
        return matrix
