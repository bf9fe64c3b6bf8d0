"""Resumption of a batch case: a current output is kept, a stale one is replaced, and any other file is an error."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from petlift.core.arrays import replace_non_finite
from petlift.core.provenance import DIGEST_LENGTH, Provenance
from petlift.core.volume import Volume
from petlift.io.atomic import stage_files
from petlift.io.images import read_image
from petlift.io.sidecar_lookup import get_sidecar_path, read_sidecar_fields
from petlift.runtime.errors import OutputError
from petlift.workflows import migrations
from petlift.workflows.output import ImageOutput
from petlift.workflows.provenance import compute_sidecar_fields

logger = logging.getLogger(__name__)

_OVERWRITE_HINT = "Specify another output, or pass `overwrite=True`."
_REPRODUCTION_TOLERANCE = 0.02
"""Relative to the maximum of the image. It covers the floating-point differences between devices."""

Estimator = Callable[[Sequence[Volume]], Volume]
"""Computes a model's result from its input images."""


def update_output(
    image_output: ImageOutput,
    inputs: Sequence[Volume],
    provenance: Provenance,
    estimator: Estimator,
    *,
    is_legacy_result_valid: Callable[[], bool] = lambda: False,
) -> Volume | None:
    """Write and return `estimator(inputs)`, or return None if `image_output` is up to date.

    An output from the same weights and the same voxels is stale if anything else has changed, and is then replaced.
    Replacing any other existing file requires `image_output.overwrite`.

    Args:
        image_output: The destination. For DICOM, its `like` is the export of the first input.
        inputs: The input images. The result has the grid of the first.
        provenance: The provenance of the result.
        estimator: Computes the result.
        is_legacy_result_valid: Returns whether a NIfTI output of release 0.4.0 has the voxels that `estimator` would
            compute. If so, it is kept provided that its sidecar has the metadata of the first input.
    """
    is_nifti = image_output.format == "nifti"
    if not is_nifti:
        provenance = replace(provenance, source_digest=image_output.hash_source(inputs[0].modality)[:DIGEST_LENGTH])
    stored_provenance = None if image_output.overwrite else image_output.read_provenance()
    if stored_provenance is None:
        image_output.check_writable()
        image_output.write_estimate(result := estimator(inputs), provenance)
        return result

    is_legacy = migrations.is_legacy_provenance(stored_provenance)
    has_same_origin = stored_provenance.has_same_origin(provenance)
    other_origin_message = f"{image_output.path} was computed from another image or by another model. {_OVERWRITE_HINT}"
    if not (has_same_origin or migrations.is_legacy_output_of_model(stored_provenance, provenance)):
        raise OutputError(other_origin_message)
    # The recipe's name is ignored: it does not affect the result, and only the built-in names are stored.
    if replace(stored_provenance, recipe=provenance.recipe) == provenance and image_output.is_complete(inputs[0]):
        return None
    if (
        is_legacy
        and has_same_origin
        and is_nifti
        and migrations.has_current_metadata(image_output.path, inputs[0])
        and is_legacy_result_valid()
    ):
        logger.info("Keeping an output of release 0.4.0")
        return None

    logger.info("Recomputing a stale output")
    image_output = replace(image_output, overwrite=True)
    image_output.check_writable()
    result, user_fields = estimator(inputs), {}
    # A sidecar does not prove that its image is unmodified, and a legacy digest may belong to another input.
    if is_nifti or not has_same_origin:
        stored_image = read_image(image_output.path)
        is_reproduced = _is_reproduced(stored_image, result)
        if not is_reproduced and is_legacy and (legacy_inputs := migrations.build_legacy_inputs(inputs)):
            is_reproduced = _is_reproduced(stored_image, estimator(legacy_inputs))
        if not is_reproduced:
            raise OutputError(
                f"{image_output.path} is out of date, and was edited or computed with other options. {_OVERWRITE_HINT}"
                if has_same_origin
                else other_origin_message
            )
        if is_nifti:
            user_fields = _read_user_fields(image_output.path, stored_image)
    image_output.write_estimate(result, provenance)
    if user_fields:
        _restore_user_fields(image_output.path, user_fields)
    return result


def _is_reproduced(stored_image: Volume, result: Volume) -> bool:
    stored_image, result = stored_image.reorient_to_ras(), result.reorient_to_ras()
    if stored_image.array.shape != result.array.shape:
        return False
    if not stored_image.grid.has_same_geometry(result.grid, tolerance_mm=0.1):
        return False
    tolerance = _REPRODUCTION_TOLERANCE * np.abs(replace_non_finite(result.array)).max()
    return np.allclose(stored_image.array, result.array, rtol=0, atol=tolerance, equal_nan=True)


def _read_user_fields(image_path: Path, stored_image: Volume) -> dict[str, object]:
    """Return the sidecar fields of `image_path` that no release of petlift wrote."""
    generated_fields = compute_sidecar_fields(stored_image)
    return {
        key: value
        for key, value in read_sidecar_fields(get_sidecar_path(image_path)).items()
        if key not in generated_fields and not migrations.is_legacy_sidecar_key(key)
    }


def _restore_user_fields(image_path: Path, user_fields: Mapping[str, object]) -> None:
    sidecar_path = get_sidecar_path(image_path)
    sidecar_text = json.dumps({**user_fields, **read_sidecar_fields(sidecar_path)}, indent=2) + "\n"
    with stage_files(sidecar_path.parent) as staging_directory:
        (staging_directory / sidecar_path.name).write_text(sidecar_text, encoding="utf-8")
