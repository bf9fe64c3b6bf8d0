"""Detection of one person under two subject names, who could otherwise be on both sides of a split."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from itertools import combinations

import numpy as np

from petlift.core.arrays import Float32Array
from petlift.core.volume import Volume
from petlift.datasets.case import IMAGE_COLUMNS, Case
from petlift.registration.rigid import register_volumes
from petlift.runtime.errors import PetliftError
from petlift.transforms.foreground import compute_foreground_mask
from petlift.transforms.resampling import downsample_volume, resample_volume, smooth_volume

_SAME_SUBJECT_CORRELATION = 0.8
"""Two scans whose cortical patterns correlate above this are of one person. Distinct simulated ones stay under 0.65."""
_SAME_IMAGE_EVIDENCE = "share an image"
_SAME_PATIENT_EVIDENCE = "have the same patient in their DICOM headers"
_SAME_CORTEX_EVIDENCE = "have the same cortical pattern"


class DuplicateSubjectDetector:
    """Collects the cases of a cohort one at a time, and finds those of one person."""

    def __init__(self) -> None:
        self._cases: list[Case] = []
        self._case_indices_by_identifier: dict[tuple[str, Hashable], set[int]] = defaultdict(set)
        self._cortical_patterns: dict[int, Float32Array] = {}
        self._template: Volume | None = None

    def add_case(self, case: Case, images: Mapping[str, Volume]) -> None:
        """Add the next `case`, with its `images` by column."""
        case_index = len(self._cases)
        self._cases.append(case)
        for column, image in images.items():
            if IMAGE_COLUMNS[column]:  # Different subjects can have the same mask.
                self._case_indices_by_identifier[_SAME_IMAGE_EVIDENCE, image.compute_voxel_digest()].add(case_index)
        for patient in filter(None, (image.patient for image in images.values())):
            identity = patient.patient_id.upper(), patient.name.upper()
            # An anonymiser gives all patients the same placeholder, or none.
            if re.search("[1-9]", "".join(identity)):
                self._case_indices_by_identifier[_SAME_PATIENT_EVIDENCE, identity].add(case_index)
        if scan := images.get("full_dose") or images.get("repeat"):
            with suppress(PetliftError):
                self._cortical_patterns[case_index] = self._extract_cortical_pattern(scan.compute_mean_frame())

    def find_duplicates(self) -> Iterator[tuple[int, int, str]]:
        """Yield the indices of two cases of one person under different subject names, and the evidence.

        Simulated subjects that declare the same `source` are exempt, because a split keeps them together.
        """
        evidence_by_pair = {}
        for i, j in combinations(self._cortical_patterns, 2):
            if self._cortical_patterns[i] @ self._cortical_patterns[j] > _SAME_SUBJECT_CORRELATION:
                evidence_by_pair[i, j] = _SAME_CORTEX_EVIDENCE
        for (evidence, _), case_indices in self._case_indices_by_identifier.items():
            is_placeholder = evidence == _SAME_PATIENT_EVIDENCE and len(case_indices) == len(self._cases) > 2
            if not is_placeholder:
                evidence_by_pair |= dict.fromkeys(combinations(sorted(case_indices), 2), evidence)
        for (i, j), evidence in sorted(evidence_by_pair.items()):
            if not _is_declared_same_subject(self._cases[i], self._cases[j]):
                yield i, j, evidence

    def _extract_cortical_pattern(self, scan: Volume) -> Float32Array:
        """Return the band-pass filtered cortex, rigidly registered to the cohort's first scan, as a unit vector."""
        template = self._template = self._template or downsample_volume(scan, 3)
        registration = register_volumes(scan, template, affine=False, has_same_contrast=True, voxel_mm=3)
        registered_scan = resample_volume(smooth_volume(registration.transform_volume(scan), 6), template.grid)
        band_pass_image = registered_scan.array - smooth_volume(registered_scan, 8).array
        cortex_values = band_pass_image[compute_foreground_mask(template, 0.6)]
        deviations = cortex_values - cortex_values.mean()
        return deviations / (np.linalg.norm(deviations) or 1)


def _is_declared_same_subject(case_a: Case, case_b: Case) -> bool:
    has_same_source = bool(case_a.source) and case_a.source == case_b.source
    return has_same_source or case_a.subject.casefold() == case_b.subject.casefold()
