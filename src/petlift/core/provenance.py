"""The provenance record of a model output, and its stored text form."""

import re
from dataclasses import dataclass
from typing import Final, Literal, cast

ProvenanceKind = Literal["Full-dose estimate", "Pseudo-CT"]

DENOISED_KIND: Final = "Full-dose estimate"
PSEUDO_CT_KIND: Final = "Pseudo-CT"
DIGEST_LENGTH = 12

_TITLES: dict[ProvenanceKind, str] = {DENOISED_KIND: "petlift full-dose estimate", PSEUDO_CT_KIND: "petlift pseudo-CT"}
_RECIPE_NAMES = (
    "compact", "cgan", "m-sr", "t-dl", "auto-context", "physics", "highresnet", "multi-hypothesis", "imitation"
)  # fmt: skip
_DIGEST_NAMES = ("weights", "input", "settings", "source")
_DEVIATION_SUFFIX = "; standard deviation over the hypotheses"
FORCED_SUFFIX = "; input checks skipped with --force"


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The model and the inputs from which an image was computed.

    Every field is a digest or comes from a fixed vocabulary, so the record can be copied from DICOM to a sidecar.

    Attributes:
        kind: `Full-dose estimate` or `Pseudo-CT`.
        recipe: The name of the model's recipe.
        weights_digest: The digest of the model's weights.
        input_digest: The digest of the voxels and affines of the input images.
        settings_digest: The digest of the model's settings and the inputs' sidecar fields. Release 0.4.0 stored none.
        source_digest: The digest of the source DICOM files. They identify the patient, so it is stored only in DICOM.
        is_deviation: Whether the image is the standard deviation over the model's hypotheses.
        is_forced: Whether the input checks were skipped.
    """

    kind: ProvenanceKind
    recipe: str | None = None
    weights_digest: str | None = None
    input_digest: str | None = None
    settings_digest: str | None = None
    source_digest: str | None = None
    is_deviation: bool = False
    is_forced: bool = False

    def format_description(self) -> str:
        """Return the text for a sidecar's Description and for DICOM's DerivationDescription."""
        recipe = f"{self.recipe} " if self.recipe in _RECIPE_NAMES else ""
        digests = "".join(f", {name} {value}" for name in _DIGEST_NAMES if (value := getattr(self, f"{name}_digest")))
        suffixes = _DEVIATION_SUFFIX * self.is_deviation + FORCED_SUFFIX * self.is_forced
        return f"{self.kind} by a petlift {recipe}model{digests}{suffixes}"

    def format_title(self) -> str:
        """Return the start of a DICOM SeriesDescription."""
        return _TITLES[self.kind] + " (--force)" * self.is_forced

    def has_same_origin(self, other_provenance: "Provenance") -> bool:
        """Return whether `other_provenance` has the same weights digest and the same input digest."""
        return (self.weights_digest, self.input_digest) == (
            other_provenance.weights_digest,
            other_provenance.input_digest,
        )


def parse_provenance(text: object) -> Provenance | None:
    """Invert `format_description` or `format_title`, dropping all other text. Return None if `text` is neither."""
    text = str(text)
    if match := re.search(rf"({DENOISED_KIND}|{PSEUDO_CT_KIND}) by a petlift (\S+)", text):
        digests = dict(re.findall(rf", ({'|'.join(_DIGEST_NAMES)}) ([0-9a-f]{{{DIGEST_LENGTH}}})\b", text))
        return Provenance(
            kind=cast(ProvenanceKind, match[1]),
            recipe=match[2] if match[2] in _RECIPE_NAMES else None,
            is_deviation=_DEVIATION_SUFFIX in text,
            is_forced=FORCED_SUFFIX in text,
            **{f"{name}_digest": digest for name, digest in digests.items()},
        )
    for kind, title in _TITLES.items():
        if text.startswith(title):
            return Provenance(kind=kind, is_forced=text.startswith(f"{title} (--force)"))
    return None
