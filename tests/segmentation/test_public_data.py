"""`segment` on held-out anatomy, and on real scans of brains and of other objects."""

import numpy as np
import pytest

from petlift import DataError, Grid, read_image, regions, segment
from petlift.io.labels import read_labels
from petlift.metrics.image import compute_dice_coefficient
from petlift.simulation.freesurfer import convert_freesurfer_numbers
from tests.real_scans import BRAINS, CYLINDERS, read_real_scan
from tests.registration.colin27 import load_colin27
from tests.segmentation.scenes import compute_centroid_mm, create_head_pet

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("head_number", [15, 16])
def test_subcortical_regions_of_a_held_out_head_have_the_suvr_of_its_true_labels(data, head_number):
    numbers = read_labels(data / f"synthseg/head{head_number}.nii.gz").reorient_to_ras()
    corners_mm = numbers.grid.corners_mm
    grid = Grid.from_bounds(corners_mm.min(axis=0), corners_mm.max(axis=0), 2.0)
    pet = create_head_pet(numbers.with_array(convert_freesurfer_numbers(numbers.array)), grid=grid)
    structures = {2, 7, 8, 10, 11, 12, 13, 16, 17, 18, 41, 46, 47, 49, 50, 51, 52, 53, 54}
    suvrs, true_suvrs = (
        [row["mean_suvr"] for row in table.rows if row["label"] in structures]
        for table in (regions(pet), regions(pet, labels=numbers, suvr_region=[8, 47], force=True))
    )
    assert np.abs(np.divide(suvrs, true_suvrs) - 1).mean() < 0.035


@pytest.mark.parametrize("name", BRAINS)
def test_regions_of_real_fdg_are_symmetric_and_brighter_in_gray_matter(data, name):
    rows = regions(read_real_scan(data, BRAINS[name]), suvr_region="cerebral-white-matter").rows
    suvrs = {row["label"]: row["mean_suvr"] for row in rows}
    for left_number, right_number in ((10, 49), (12, 51), (1025, 2025), (1028, 2028)):
        assert suvrs[left_number] > 1.2
        assert suvrs[left_number] == pytest.approx(suvrs[right_number], rel=0.12)
    assert max(suvrs[4], suvrs[43]) < 1


def test_segment_rejects_real_cylinders_trunks_and_limbs(data):
    images = [read_real_scan(data, source) for source in (*CYLINDERS.values(), ("body-pet/torso.zip", "1"))]
    images += map(read_image, sorted(data.glob("body-pet/lesions/*_pet.nii.gz"))[::3])
    for image in images:
        with pytest.raises(DataError, match="Found no brain"):
            segment(image)


@pytest.mark.peer
@pytest.mark.parametrize("template_name", ["ch2", "ch2bet"])
def test_segment_agrees_with_the_aal_nuclei_of_colin27(template_name):
    atlas = load_colin27(template_name)
    result = segment(atlas.t1)
    assert result.contrast == "T1-weighted MR"
    for number, aal_number in {12: 73, 51: 74, 10: 77, 49: 78}.items():
        assert compute_dice_coefficient(result.labels.array == number, atlas.labels.array == aal_number) > 0.65
    for number, aal_number in {17: 37, 53: 38, 1025: 67, 2025: 68}.items():
        offset_mm = compute_centroid_mm(result.labels, number) - compute_centroid_mm(atlas.labels, aal_number)
        assert np.linalg.norm(offset_mm) < 12
