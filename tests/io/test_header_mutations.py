"""Mutation tests: after one timing or unit field of a valid header changes, the SUV is correct or is rejected."""

import json
import random
from datetime import datetime, timedelta

import numpy as np
import pytest
from pydicom import DataElement, config
from pydicom.tag import Tag

from petlift import PetliftError, Unit
from petlift.core.suv import compute_suv_factors
from petlift.io.dicom.acquisition import extract_acquisition
from petlift.io.dicom.enhanced import is_enhanced, split_enhanced_frames
from petlift.io.dicom.geometry import build_slice_stack
from petlift.io.sidecar import read_sidecar
from petlift.io.sidecar_filter import filter_rules, filter_unresolved_fields
from tests import pet_headers
from tests.pet_headers import HALF_LIVES_S, ScanProtocol, build_classic_series, build_enhanced_image, build_sidecar

# Records that differ by under 1% of decay are treated as equal. Curated sidecars' decay factors get 2% more.
RELATIVE_TOLERANCES = {"bids": 0.031}
DICOM_KEYWORDS = """
    SeriesDate SeriesTime AcquisitionDate AcquisitionTime ActualFrameDuration FrameReferenceTime DecayFactor
    DecayCorrection CorrectedImage DecayCorrected DecayCorrectionDateTime FrameAcquisitionDateTime
    FrameReferenceDateTime FrameAcquisitionDuration RadiopharmaceuticalStartTime RadiopharmaceuticalStartDateTime
    RadionuclideHalfLife RadionuclideTotalDose PatientWeight
"""
DICOM_FIELDS = (
    *DICOM_KEYWORDS.split(),
    pet_headers.SIEMENS_DECAY_TIME,
    pet_headers.GE_DECAY_TIME,
    pet_headers.GE_INJECTION_TIME,
    pet_headers.PHILIPS_SUV_FACTOR,
    pet_headers.PHILIPS_ACTIVITY_FACTOR,
)
TIME_FORMATS = {"DA": "%Y%m%d", "TM": "%H%M%S", "DT": "%Y%m%d%H%M%S"}
FIELD_CHOICES = {
    "DecayCorrection": ["START", "ADMIN", "NONE"],
    "DecayCorrected": ["YES", "NO"],
    "CorrectedImage": [["ATTN"], ["ATTN", "DECY"]],
    "ImageDecayCorrected": [True, False],
    "Units": ["Bq/mL", "counts"],
    "TracerRadionuclide": ["F18", "C11", "Ga68"],
    "BodyWeightUnits": ["g", "stone"],
    "InjectedRadioactivityUnits": ["Bq", "kBq", "GBq", "mCi", "mg"],
}
UNIT_FACTORS = {"PatientWeight": [1000], "BodyWeight": [1000], "RadionuclideTotalDose": [1e-6, 1e-3, 1e3, 1e6]}
UNIT_FACTORS["InjectedRadioactivity"] = UNIT_FACTORS["RadionuclideTotalDose"]

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 16))]


def draw_case(*seed):
    """Return a protocol and a time shift in seconds. The seed ends with the decay correction."""
    rng = random.Random(str(seed))
    protocol = ScanProtocol(
        radionuclide=rng.choice(list(HALF_LIVES_S)),
        reference=rng.choice([datetime(2024, 1, 2, 10), datetime(2024, 1, 2, 0, 7), datetime(2023, 12, 31, 23, 55)]),
        uptake_s=rng.randint(600, 2400),
        delay_s=rng.choice([0, 0, 45, 1200]),
        duration_s=rng.randint(120, 1800),
        frame_count=rng.randint(1, 2),
        decay_correction=seed[-1],
    )
    return protocol, rng.choice([-1, 1]) * round(30 * 240 ** rng.random())


def is_uncheckable(header_style, decay_correction, field, mutation_name):
    """Return whether no other field determines `field`, so that its mutation is undetectable.

    docs/suv.md has the same list.
    """
    if field == "InjectionStart":
        return header_style == "bids"
    if field == "AcquisitionTime":  # An earlier value is indistinguishable from a rewritten SeriesTime.
        return (
            mutation_name == "shifted earlier"
            and header_style != "dcm2niix"
            and (header_style == "Other" or decay_correction == "NONE")
        )
    if decay_correction != "NONE":
        return False
    return field in ("ActualFrameDuration", "FrameDuration", "FrameReferenceDateTime") or (
        field == "FrameTimesStart" and (header_style == "bids" or mutation_name.startswith("times"))
    )


def is_redundant(header_style, decay_correction, field, mutation_name):
    """Return whether the other fields determine the SUV, so that a rejection would be a defect."""
    if field in ("SeriesDate", "PatientWeight"):
        return mutation_name == "times 1000" or field == "SeriesDate"
    if header_style in ("Siemens", "GE") and decay_correction == "START":
        return field in ("SeriesTime", "FrameReferenceTime", pet_headers.SIEMENS_DECAY_TIME, pet_headers.GE_DECAY_TIME)
    return mutation_name == "removed" and field in ("RadionuclideHalfLife", "DecayFactor", "DecayCorrectionFactor")


def create_mutations(field, time_format, shift_s):
    """Return functions from a field's value to a wrong value, by name. `time_format` is None unless it is a time."""

    def create_time_shift(delta):
        return lambda text: f"{datetime.strptime(text.split('.')[0], time_format) + delta:{time_format}}"

    mutations, shift_name = {"removed": lambda value: None}, f"shifted {'earlier' if shift_s < 0 else 'later'}"
    if field in FIELD_CHOICES:
        return mutations | {f"set to {choice}": lambda value, choice=choice: choice for choice in FIELD_CHOICES[field]}
    if time_format:
        date_shifts = {
            f"shifted by {day_count} days": create_time_shift(timedelta(days=day_count)) for day_count in (1, -1, -400)
        }
        time_shifts = {shift_name: create_time_shift(timedelta(seconds=shift_s))} if "%H" in time_format else {}
        return mutations | time_shifts | (date_shifts if "%Y" in time_format else {}) | {"malformed": lambda text: "99"}
    factors = UNIT_FACTORS.get(field, [1e-3, 1 / 60, 60, 1e3, (1.05 + abs(shift_s) / 5000) ** np.sign(shift_s)])
    mutations |= {f"times {factor:g}": lambda value, factor=factor: value * factor for factor in [*factors, -1]}
    if field in ("InjectionStart", "ImageDecayCorrectionTime", "FrameTimesStart"):
        mutations[shift_name] = lambda value: value + shift_s
    return mutations


def compute_suv(acquisition, frame_count, unit=Unit.BQ_PER_ML):
    """Return the SUV of 1,000 Bq/mL, after asserting that the sidecar filter preserves all notes."""
    assert (filter_rules(acquisition.rules), filter_unresolved_fields(acquisition.doubts)) == (
        acquisition.rules,
        acquisition.doubts,
    )
    return 1000 * compute_suv_factors(unit, acquisition, frame_count)


def compute_dicom_suv(images):
    slices = [
        dataset
        for image in images
        for dataset in (split_enhanced_frames(image, "x") if is_enhanced(image) else [image])
    ]
    frames = build_slice_stack(slices, "x").frames
    return compute_suv(extract_acquisition(frames), len(frames))


def list_datasets(dataset):
    children = (child for element in dataset if element.VR == "SQ" for child in element.value)
    return [dataset, *(descendant for child in children for descendant in list_datasets(child))]


def mutate_dicom(images, shift_s):
    """Mutate `images` in place, yielding (field, mutation name) after each mutation."""
    datasets = [dataset for image in images for dataset in list_datasets(image)]
    for field in DICOM_FIELDS:
        original_elements = [(dataset, dataset[field]) for dataset in datasets if field in dataset]
        for mutation_name, mutate_value in (
            (original_elements and create_mutations(field, TIME_FORMATS.get(original_elements[0][1].VR), shift_s)) or {}
        ).items():
            for dataset, element in original_elements:
                value = mutate_value(element.value)
                value = round(value) if value and element.VR == "IS" else value
                dataset[field] = DataElement(Tag(field), element.VR, value, validation_mode=config.IGNORE)
            yield field, mutation_name
        for dataset, element in original_elements:
            dataset[field] = element


def mutate_sidecar(fields, path, shift_s):
    for field, value in fields.items():
        if field == "ConversionSoftware":
            continue
        for mutation_name, mutate_value in create_mutations(
            field, "%H:%M:%S" if ":" in str(value) else None, shift_s
        ).items():
            mutated_value = (
                [mutate_value(item) for item in value]
                if isinstance(value, list) and mutation_name != "removed"
                else mutate_value(value)
            )
            path.write_text(json.dumps(fields | {field: mutated_value}))
            yield field, mutation_name


def assert_correct_or_rejected(header_style, protocol, compute_current_suv, mutations):
    expected_suv = protocol.compute_suv()
    np.testing.assert_allclose(compute_current_suv(), expected_suv, rtol=1e-3)
    for field, mutation_name in mutations:
        case = (header_style, protocol.decay_correction, field, mutation_name)
        try:
            is_correct = np.allclose(
                compute_current_suv(), expected_suv, rtol=RELATIVE_TOLERANCES.get(header_style, 0.011), atol=0
            )
        except PetliftError:
            assert not is_redundant(*case), case
        else:
            assert is_correct or is_uncheckable(*case), case


@pytest.mark.integration
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("decay_correction", ["START", "ADMIN", "NONE"])
@pytest.mark.parametrize("header_style", ["Siemens", "GE", "Philips", "Other", "enhanced"])
def test_dicom_suv_is_correct_or_rejected_after_one_mutation(header_style, decay_correction, seed):
    protocol, shift_s = draw_case(seed, header_style, decay_correction)
    images = (
        [build_enhanced_image(protocol)] if header_style == "enhanced" else build_classic_series(protocol, header_style)
    )
    assert_correct_or_rejected(header_style, protocol, lambda: compute_dicom_suv(images), mutate_dicom(images, shift_s))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("decay_correction", ["START", "ADMIN", "NONE"])
@pytest.mark.parametrize("header_style", ["bids", "dcm2niix"])
def test_sidecar_suv_is_correct_or_rejected_after_one_mutation(tmp_path, header_style, decay_correction, seed):
    protocol, shift_s = draw_case(seed, header_style, decay_correction)
    fields, path = build_sidecar(protocol, from_dcm2niix=header_style == "dcm2niix"), tmp_path / "a.json"
    path.write_text(json.dumps(fields))

    def compute_sidecar_suv():
        unit, _, acquisition = read_sidecar(path.with_suffix(".nii"))
        return compute_suv(acquisition, protocol.frame_count, unit)

    assert_correct_or_rejected(header_style, protocol, compute_sidecar_suv, mutate_sidecar(fields, path, shift_s))
