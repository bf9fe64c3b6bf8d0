"""The images that the evaluation of one case produces, for display in a report."""

from dataclasses import dataclass

from petlift.core.arrays import Float32Array, Mask
from petlift.core.volume import Volume


@dataclass(frozen=True, kw_only=True)
class DenoisingImages:
    """The input, two estimates and the reference of one case, on one grid and in one unit."""

    low_dose: Volume
    gaussian_estimate: Volume
    model_estimate: Volume
    reference: Volume
    brain_mask: Mask


@dataclass(frozen=True, kw_only=True)
class PseudoCtImages:
    """The T1, the pseudo-CT, the reference CT and the PET error maps of one case, on its working grid."""

    t1: Volume
    pseudo_ct: Volume
    reference_ct: Volume
    pet_errors_percent: dict[str, Float32Array]
    """Error of the reconstructed PET, by method. Zero outside `brain_mask`."""
    z_scores: Float32Array | None
    """None if the model has one hypothesis, or the Z-scores were not requested."""
    brain_mask: Mask


CaseImages = DenoisingImages | PseudoCtImages
