"""Reading, checking and scoring of one case of a cohort, for each kind of model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.denoising.pairs import read_static_scans
from petlift.evaluation.attenuation import evaluate_pseudo_ct
from petlift.evaluation.case_images import CaseImages
from petlift.evaluation.case_metrics import CaseMetrics
from petlift.evaluation.denoising import evaluate_denoiser
from petlift.io.label_names import load_names_for_label_image
from petlift.io.labels import read_labels
from petlift.pseudoct.baselines import CtAtlas
from petlift.pseudoct.missing import clean_mr
from petlift.pseudoct.model import CtModel
from petlift.pseudoct.samples import read_prepared_images
from petlift.registration.image_alignment import REALIGN_HINT, check_case_alignment
from petlift.registration.label_alignment import check_label_alignment
from petlift.runtime.errors import ArgumentError

MAX_ATLAS_COUNT = 12

DenoiseFunction = Callable[[Volume, list[Volume]], Volume]
"""Maps a low-dose scan and its MR guides to an estimate."""


@dataclass(frozen=True)
class CaseEvaluation:
    metrics: CaseMetrics
    images: CaseImages
    reference_digests: list[str]
    """Voxel digests of the reference images, as a model card lists them for its training data."""


class CaseEvaluator(Protocol):
    primary_metric: str
    """The error by which methods are compared and cases are ranked."""

    def evaluate_case(self, case: Case) -> CaseEvaluation: ...


class DenoiserEvaluator:
    """Scores a denoiser that takes the MR images in `guide_columns`. `force` skips the alignment checks."""

    primary_metric = "nmse"

    def __init__(self, denoise: DenoiseFunction, guide_columns: Sequence[str], *, force: bool) -> None:
        self._denoise = denoise
        self._guide_columns = guide_columns
        self._is_forced = force

    def evaluate_case(self, case: Case) -> CaseEvaluation:
        reference_columns = [column for column in ("full_dose", "noise_free") if column in case.images] or ["full_dose"]
        scans = read_static_scans(case, ("low_dose", *reference_columns))
        guides = [case.read_image(column) for column in self._guide_columns]
        label_images, label_names = _read_case_labels(case)
        if "brain_mask" in case.images:
            label_images["brain_mask"] = case.read_image("brain_mask")
        if not self._is_forced:
            reference_column = reference_columns[-1]
            check_case_alignment(scans, reference_column)
            _check_label_images(label_images.values(), scans[reference_column], reference_column)
        digests = [scans[column].compute_mean_frame().compute_voxel_digest() for column in reference_columns]
        metrics, images = evaluate_denoiser(lambda scan: self._denoise(scan, guides), scans | label_images, label_names)
        return CaseEvaluation(metrics, images, digests)


class PseudoCtEvaluator:
    """Scores a pseudo-CT model. The first `MAX_ATLAS_COUNT` of `atlas_cases` make the multi-atlas baseline."""

    primary_metric = "pet_error_percent"

    def __init__(self, model: CtModel, atlas_cases: Sequence[Case], device: torch.device, *, force: bool) -> None:
        self._model = model
        self._device = device
        self._is_forced = force
        atlas_images = (read_prepared_images(case, ("t1",)) for case in atlas_cases[:MAX_ATLAS_COUNT])
        self._atlases = [CtAtlas(images["t1"], images["ct"]) for images in atlas_images]
        self._atlas_digests = [atlas.ct.compute_voxel_digest() for atlas in self._atlases]

    def evaluate_case(self, case: Case) -> CaseEvaluation:
        input_columns = self._model.recipe.input_columns
        images = read_prepared_images(case, input_columns)
        label_images, label_names = _read_case_labels(case)
        if not self._is_forced:
            _check_label_images(label_images.values(), images["t1"], "t1")
        images |= {column: clean_mr(images[column])[0] for column in input_columns}
        ct_digest = images["ct"].compute_voxel_digest()
        atlases = self._select_atlases(excluded_digest=ct_digest)
        metrics, case_images = evaluate_pseudo_ct(
            self._model, images | label_images, label_names, atlases, self._device
        )
        return CaseEvaluation(metrics, case_images, [ct_digest])

    def _select_atlases(self, excluded_digest: str) -> list[CtAtlas]:
        """Return the atlases other than the case under test, whose CT would give the baseline the reference."""
        atlases = [
            atlas for atlas, digest in zip(self._atlases, self._atlas_digests, strict=True) if digest != excluded_digest
        ]
        if self._atlases and not atlases:
            raise ArgumentError(
                "This case is the only head in `atlases`, and cannot be its own atlas. Pass a cohort with other heads."
            )
        return atlases


def _read_case_labels(case: Case) -> tuple[dict[str, Volume], dict[int, str]]:
    """Return the `labels` image by column, and the label names. Both are empty if the case has no labels."""
    if "labels" not in case.images:
        return {}, {}
    return {"labels": read_labels(case.read_image("labels"))}, load_names_for_label_image(case.images["labels"])


def _check_label_images(label_images: Iterable[Volume], scan: Volume, scan_column: str) -> None:
    for labels in label_images:
        check_label_alignment(labels.with_array(np.rint(labels.array)), scan, scan_name=scan_column, hint=REALIGN_HINT)
