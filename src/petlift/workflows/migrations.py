"""Recognition of the batch outputs of release 0.4.0 ("legacy" outputs), so that its batches can be resumed.

Release 0.4.0 recorded the digests of the weights and of the input voxels, but neither the inputs' metadata nor
`force`. It also replaced NaN by zero, and copied free text from the input's header to the sidecar.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from petlift.core.arrays import replace_non_finite
from petlift.core.provenance import Provenance
from petlift.core.volume import Volume
from petlift.io.images import read_image
from petlift.io.sidecar_lookup import get_sidecar_path, read_sidecar_fields
from petlift.runtime.errors import PetliftError
from petlift.workflows.provenance import compute_sidecar_fields, drop_informative_fields

if TYPE_CHECKING:
    from petlift.training.model_file import ValidRange

_LEGACY_SIDECAR_KEY_PATTERN = re.compile(
    "Modality|Manufacturer(sModelName)?|Tracer(Name|Radionuclide)|RadionuclideHalfLife|Body(Weight|Height|Part)|Sex|"
    "SUVType|TimeZero|Injection(Start|End)|DecayCorrection|ImageDecayCorrect(ed|ionTime)|Frame(TimesStart|Duration)|"
    "AttenuationCorrect(ed|ion)|KVP|Recon(Method(Name|Parameter(Labels|Units|Values))|Filter(Type|Size))|"
    "(Injected(Radioactivity|Mass)|SpecificRadioactivity|MolarActivity|TracerMolecularWeight|InfusionSpeed)?(Units)?|"
    "Infusion(Radioactivity|Start)|InjectedVolume|ModeOfAdministration|AcquisitionMode|ScanStart|TaskName|"
    "SkullStripped|Description|Petlift.*"
)


def is_legacy_provenance(provenance: Provenance) -> bool:
    return provenance.settings_digest is None


def is_legacy_sidecar_key(key: str) -> bool:
    """Return whether release 0.4.0 can have written the sidecar field `key`."""
    return _LEGACY_SIDECAR_KEY_PATTERN.fullmatch(key) is not None


def is_legacy_output_of_model(stored_provenance: Provenance, provenance: Provenance) -> bool:
    """Return whether `stored_provenance` is legacy and has the weights of `provenance`.

    Its `input_digest` can differ for the same file, which release 0.4.0 can have read with different rounding.
    """
    return is_legacy_provenance(stored_provenance) and stored_provenance.weights_digest == provenance.weights_digest


def has_current_metadata(output_path: Path, volume: Volume) -> bool:
    """Return whether the sidecar of the legacy NIfTI at `output_path` has exactly the metadata of `volume`."""
    expected_fields = compute_sidecar_fields(volume)
    # The raw fields are compared as well, because `read_image` drops the free text that release 0.4.0 copied.
    stored_fields = drop_informative_fields(read_sidecar_fields(get_sidecar_path(output_path)))
    if any(expected_fields.get(key) != value for key, value in stored_fields.items() if is_legacy_sidecar_key(key)):
        return False
    try:
        # The filename of a BIDS output implies a modality, which an input without a sidecar can lack.
        return compute_sidecar_fields(replace(read_image(output_path), modality=volume.modality)) == expected_fields
    except PetliftError:
        return False


def is_denoising_unchanged(inputs: Sequence[Volume], valid_range: "ValidRange", *, force: bool) -> bool:
    """Return whether release 0.4.0 denoised `inputs`, the PET followed by its guides, as this release does.

    That cannot be established with `force` or with a guide, whose registration was not recorded, and it is false
    with NaN voxels.

    Raises:
        PetliftError: The PET fails the current input checks.
    """
    from petlift.denoising.validation import check_denoiser_input

    pet, *guides = inputs
    if force or guides or not np.isfinite(pet.array).all():
        return False
    check_denoiser_input(pet, valid_range)
    return True


def build_legacy_inputs(inputs: Sequence[Volume]) -> list[Volume] | None:
    """Return `inputs` with zero for NaN, as release 0.4.0 processed them, or None if that changes nothing."""
    if all(np.isfinite(image.array).all() for image in inputs):
        return None
    return [image.with_array(replace_non_finite(image.array)) for image in inputs]
