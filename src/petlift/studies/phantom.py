"""Image quality of a simulated NEMA phantom against dose, before and after denoising."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from petlift.datasets.case import Case
from petlift.denoising.baselines import fit_gaussian_filter
from petlift.denoising.denoiser import Denoiser, load_model
from petlift.evaluation.case_metrics import GAUSSIAN_METHOD, INPUT_METHOD
from petlift.evaluation.image_quality import compute_nema_image_quality
from petlift.evaluation.study_results import StudyResult
from petlift.io.images import write_image
from petlift.reports.formatting import MetricFormat
from petlift.reports.plots import DOSE_AXIS_LABEL, plot_scatter
from petlift.reports.rendering import render_png
from petlift.reports.study_report import TableSpec
from petlift.simulation.nema import NEMA_FOV_MM, NEMA_SPHERES, build_nema_phantom
from petlift.simulation.protocol import Protocol
from petlift.simulation.scans import simulate_scans
from petlift.studies.design import BASELINE_EXPERIMENT, CaseResult, Experiment, StudyDesign, TrainingSpec
from petlift.transforms.foreground import compute_foreground_mask

DOSE_FRACTIONS = (0.25, 0.05, 0.1, 0.5, 1.0)
"""The report's figure shows the first."""

_BUNDLED_METHOD = "bundled model"
_FINE_TUNED_METHOD = "fine-tuned"
_CGAN_METHOD = "3D c-GANs"
_NOISE_FREE_METHOD = "noise-free"
_METHODS = (INPUT_METHOD, GAUSSIAN_METHOD, _BUNDLED_METHOD, _FINE_TUNED_METHOD, _CGAN_METHOD, _NOISE_FREE_METHOD)
_METRIC_TITLES = {"recovery": "Contrast recovery", "variability": "Background variability"}
_SPHERE_DIAMETERS_MM = sorted(sphere.diameter_mm for sphere in NEMA_SPHERES)
_EXAMPLE_HALF_SLICE_COUNT = 20


def _format_dose_group(dose_fraction: float) -> str:
    return f"{dose_fraction:.0%}"


def _simulate_phantom_cases(input_cases: Sequence[Case], directory: Path, protocol: Protocol) -> list[Case]:
    """Write one scan for each of `DOSE_FRACTIONS`. `input_cases` are used only for training, so they are ignored."""
    phantom = build_nema_phantom()
    cases = []
    for index, dose_fraction in enumerate(DOSE_FRACTIONS):
        scan_protocol = protocol.with_changes(dose=dose_fraction, low_dose="thinned", field_mm=NEMA_FOV_MM)
        images = simulate_scans(phantom, scan_protocol, np.random.default_rng(index))
        paths = {column: directory / f"phantom-{index}" / f"{column}.nii.gz" for column in ("low_dose", "noise_free")}
        for column, path in paths.items():
            write_image(images[column], path, description="Simulated")
        cases.append(Case(subject="NEMA phantom", images=paths, group=_format_dose_group(dose_fraction), split="test"))
    return cases


def _create_experiments(cases: Sequence[Case]) -> list[Experiment]:
    has_training_cases = len(cases) > len(DOSE_FRACTIONS)
    if not has_training_cases:
        return [BASELINE_EXPERIMENT]
    trainings = (
        TrainingSpec(_FINE_TUNED_METHOD, "compact", parent="default", is_width_scaled=False),
        TrainingSpec(_CGAN_METHOD, "cgan"),
    )
    return [BASELINE_EXPERIMENT, *map(Experiment.from_training, trainings)]


def _evaluate_case(case: Case, models: Mapping[str, Denoiser], device: torch.device) -> CaseResult:
    low_dose, noise_free = case.read_image("low_dose"), case.read_image("noise_free")
    if models:
        images = {method: model.estimate(low_dose, (), device) for method, model in models.items()}
    else:
        images = {
            _BUNDLED_METHOD: load_model().estimate(low_dose, (), device),
            INPUT_METHOD: low_dose,
            GAUSSIAN_METHOD: fit_gaussian_filter(low_dose, noise_free, compute_foreground_mask(noise_free))(low_dose),
            _NOISE_FREE_METHOD: noise_free,
        }
    center_index = low_dose.grid.shape[2] // 2
    central_slices = slice(max(center_index - _EXAMPLE_HALF_SLICE_COUNT, 0), center_index + _EXAMPLE_HALF_SLICE_COUNT)
    display_range = (0, float(noise_free.array.max()))
    return CaseResult(
        metrics={method: compute_nema_image_quality(image) for method, image in images.items()},
        images={
            method: (replace(image, array=image.array[..., central_slices]), display_range)
            for method, image in images.items()
        },
    )


def _render_dose_plot(result: StudyResult) -> dict[str, bytes]:
    methods = [method for method in _METHODS if any(score.method == method for score in result.scores)]
    groups = [_format_dose_group(dose_fraction) for dose_fraction in DOSE_FRACTIONS]
    panels = {
        f"{_METRIC_TITLES[metric_prefix].lower()} at {diameter_mm} mm, %": {
            method: [result.get_metric_values(method, group, f"{metric_prefix}_{diameter_mm}")[0] for group in groups]
            for method in methods
        }
        for metric_prefix, diameter_mm in (("variability", 10), ("recovery", 10), ("recovery", 22))
    }
    doses_percent = [100 * dose_fraction for dose_fraction in DOSE_FRACTIONS]
    return {"Metrics against dose": render_png(partial(plot_scatter, doses_percent, panels, x_label=DOSE_AXIS_LABEL))}


STUDY = StudyDesign(
    title="The NEMA image-quality phantom against dose",
    simulation_options={},
    protocol=Protocol(),
    create_cases=_simulate_phantom_cases,
    create_experiments=_create_experiments,
    leave_one_out=False,
    evaluate_case=_evaluate_case,
    convergence_metric="validation_nmse",
    tables=[
        TableSpec(
            f"{metric_title}, %, by dose (simulated)",
            _METHODS,
            {
                f"{metric_prefix}_{diameter_mm}": MetricFormat(f"{diameter_mm} mm", ".1f")
                for diameter_mm in _SPHERE_DIAMETERS_MM
            },
        )
        for metric_prefix, metric_title in _METRIC_TITLES.items()
    ],
    figure_captions={"Quarter dose": _METHODS},
    render_plots=_render_dose_plot,
)
