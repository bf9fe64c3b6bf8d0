"""Computation of the provenance of a model's result from everything that determines the result.

Existing outputs are recognised by these digests, so their definitions cannot change. `input_digest` dates from
release 0.4.0 and `settings_digest` from release 0.5.0.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from petlift.core.provenance import DIGEST_LENGTH, Provenance, ProvenanceKind
from petlift.core.volume import Volume

if TYPE_CHECKING:
    from petlift.training.model_file import ModelCard

_INFORMATIVE_KEYS = ("Description", "PetliftRules", "PetliftDoubts", "PetliftVersion", "PetliftFormatVersion")


def compute_provenance(kind: ProvenanceKind, card: "ModelCard", images: Sequence[Volume], *, force: bool) -> Provenance:
    """Return the provenance of the result of the model `card` for `images`. No digest depends on patient identity."""
    voxels_text = "".join(f"{image.compute_voxel_digest()}{image.affine.round(3).tolist()}" for image in images)
    metadata = [(compute_sidecar_fields(image), sorted(image.acquisition.doubts)) for image in images]
    return Provenance(
        kind=kind,
        recipe=card.recipe,
        weights_digest=card.weights_sha256[:DIGEST_LENGTH],
        input_digest=_hash_text(voxels_text),
        settings_digest=_hash_text(json.dumps([card.settings, metadata], sort_keys=True)),
        is_forced=force,
    )


def compute_sidecar_fields(volume: Volume) -> dict[str, object]:
    """Return the fields that the sidecar of `volume` would have, except the informative ones."""
    from petlift.io.sidecar import format_sidecar

    return drop_informative_fields(json.loads(format_sidecar(volume, "")))


def drop_informative_fields(fields: Mapping[str, object]) -> dict[str, object]:
    """Return `fields` without the free text and the version numbers, which do not affect a result."""
    return {key: value for key, value in fields.items() if key not in _INFORMATIVE_KEYS}


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]
