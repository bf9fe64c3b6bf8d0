import numpy as np
import pytest
from scipy import ndimage

from petlift import read_image
from petlift.simulation.label_maps import build_head_from_label_map
from petlift.simulation.labels import Label
from petlift.simulation.morphology import HeadMorphology
from petlift.simulation.segmented_heads import (
    SEGMENTED_HEAD_GRID,
    compute_facial_mask,
    compute_temporal_mask,
    generate_segmented_head_labels,
)
from petlift.simulation.subjects import draw_subject
from petlift.transforms.head_mask import fill_slice_holes

pytestmark = pytest.mark.slow


def load_anatomy(data, head_number):
    return build_head_from_label_map(read_image(data / "synthseg" / f"head{head_number:02d}.nii.gz"))


def test_repair_head_fills_air_in_the_vault_and_keeps_sinuses_and_mastoid_cells(data):
    source = read_image(data / "synthseg" / "head08.nii.gz").reorient_to_ras().array
    assert np.sum((fill_slice_holes(source > 0) & (source == 0))[..., -55:]) > 500
    head = load_anatomy(data, 8).segmented_head
    enclosed_air_mask = fill_slice_holes(head.labels > 0) & (head.labels == Label.AIR)
    z_mm = SEGMENTED_HEAD_GRID.mesh_mm()[2]
    assert head.missing_mask is None
    assert not np.any(enclosed_air_mask & (z_mm > 20))
    assert np.sum(enclosed_air_mask & compute_temporal_mask()) > 5_000
    assert np.sum(enclosed_air_mask & compute_facial_mask() & (z_mm > -85)) > 50_000


def test_head_that_ends_at_the_skull_base_gets_a_neck_and_keeps_its_size(data):
    anatomy = load_anatomy(data, 9)
    subject = draw_subject(anatomy, np.random.default_rng(1))
    labels = subject.labels.array
    neck_labels = labels[..., np.searchsorted(subject.labels.grid.compute_axis_coordinates_mm(2), -105) :][..., :15]
    assert {Label.SPINAL_CORD, Label.MARROW, Label.MUSCLE, Label.FAT, Label.SKIN} <= set(np.unique(neck_labels))
    assert np.sum(neck_labels > 0, axis=(0, 1)).min() > 7_000
    assert np.bincount(ndimage.label(labels > 0)[0].ravel())[1:].max() > 0.999 * np.sum(labels > 0)
    source = read_image(data / "synthseg" / "head09.nii.gz").array
    assert np.sum(labels == Label.LEFT_CEREBELLUM) == pytest.approx(np.sum(source == 8), rel=0.25)


def test_generate_segmented_head_labels_varies_mastoid_air_within_the_same_outline(data):
    head = load_anatomy(data, 3).segmented_head
    sparse_labels, dense_labels = (
        generate_segmented_head_labels(
            head, HeadMorphology(mastoid_pneumatization_factor=factor), np.random.default_rng(1)
        )
        for factor in (0.7, 1.5)
    )
    changed_mask = (sparse_labels != dense_labels) & ~head.missing_mask
    assert np.sum(dense_labels[changed_mask] == Label.AIR) > 1_000
    assert set(dense_labels[changed_mask]) | set(sparse_labels[changed_mask]) <= {
        Label.AIR,
        Label.SKULL,
        Label.THIN_BONE,
    }
