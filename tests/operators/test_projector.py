from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlift import BIOGRAPH_MMR, SCANNERS, Grid, Projector
from tests.scenes import SMALL_SCANNER


def compute_adjoint_error(projector, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.random(projector.grid.shape, np.float32), rng.random(projector.projection_shape, np.float32)
    return abs(np.sum(projector.forward(x) * y, dtype=float) / np.sum(x * projector.back(y), dtype=float) - 1)


def compute_lor_endpoints_mm(projector):
    """Return both 3D endpoints of every LOR, derived from the ring positions, with shape (2, LORs, planes, 3)."""
    scanner = projector.scanner
    ring_positions_mm = (np.arange(scanner.rings) - (scanner.rings - 1) / 2) * scanner.ring_pitch_mm
    z_endpoints_mm = []
    for segment in scanner.segments:
        pairs = [
            (first_ring, first_ring + ring_difference)
            for ring_difference in segment.ring_differences
            for first_ring in range(scanner.rings)
            if 0 <= first_ring + ring_difference < len(ring_positions_mm)
        ]
        axial_extent_mm = np.mean(segment.ring_differences) * scanner.ring_pitch_mm
        midpoints_mm = np.unique(
            np.round([ring_positions_mm[[first_ring, second_ring]].mean() for first_ring, second_ring in pairs], 6)
        )
        z_endpoints_mm += [
            (midpoint_mm - axial_extent_mm / 2, midpoint_mm + axial_extent_mm / 2) for midpoint_mm in midpoints_mm
        ]
    endpoints_mm = np.empty((2, *projector.projection_shape, 3))
    endpoints_mm[..., :2] = scanner.lor_endpoints_mm[projector.lines].transpose(1, 0, 2)[:, :, None]
    endpoints_mm[..., 2] = np.transpose(z_endpoints_mm)[:, None]
    return endpoints_mm


def test_mmr_sinogram_layout_has_the_published_dimensions():
    assert (BIOGRAPH_MMR.view_count, BIOGRAPH_MMR.radial_bins, BIOGRAPH_MMR.plane_count) == (252, 344, 837)
    assert [segment.plane_count for segment in BIOGRAPH_MMR.segments][5:] == [127, 115, 93, 71, 49, 27]
    assert BIOGRAPH_MMR.ring_pair_counts.sum() == 4084
    assert BIOGRAPH_MMR.active_lor_mask.mean() == pytest.approx((8 / 9) ** 2, abs=0.002)
    assert BIOGRAPH_MMR.direct_planes().plane_count == 127


@pytest.mark.parametrize("scanner", [BIOGRAPH_MMR, BIOGRAPH_MMR.direct_planes()], ids=["3d", "direct"])
def test_back_projection_is_the_adjoint_on_the_mmr(scanner):
    assert compute_adjoint_error(Projector(scanner, scanner.grid(), lines=scanner.lines_within(134)[::13])) < 1e-5


@given(
    shape=st.tuples(*[st.integers(2, 70)] * 3),
    voxel_mm=st.tuples(*[st.floats(1, 5)] * 3),
    resolution_mm=st.sampled_from([0, 5]),
    radius_mm=st.sampled_from([30, np.inf]),
    span=st.integers(1, 7),
)
def test_back_projection_is_the_adjoint_on_any_grid(shape, voxel_mm, resolution_mm, radius_mm, span):
    grid, scanner = Grid.create_centered(shape, voxel_mm), replace(SMALL_SCANNER, span=span)
    assert compute_adjoint_error(Projector(scanner, grid, resolution_mm=resolution_mm, radius_mm=radius_mm)) < 1e-5


@pytest.mark.integration
@pytest.mark.parametrize(
    ("scanner", "voxel_mm"),
    [*((scanner, None) for scanner in SCANNERS.values()), (BIOGRAPH_MMR, 1.5), (replace(BIOGRAPH_MMR, span=1), None)],
)
def test_forward_projection_of_a_gaussian_matches_its_analytic_line_integrals(scanner, voxel_mm):
    grid, center_mm, sigma_mm = scanner.grid(160, voxel_mm, voxel_mm), np.array([25.0, -12.0, 30.0]), 14.0
    image = np.exp(
        -sum((axis - coordinate_mm) ** 2 for axis, coordinate_mm in zip(grid.mesh_mm(), center_mm, strict=True))
        / (2 * sigma_mm**2)
    )
    projector = Projector(scanner, grid, lines=scanner.lines_within(80)[::97])
    start, end = compute_lor_endpoints_mm(projector)
    distance = np.linalg.norm(np.cross(center_mm - start, end - start), axis=-1) / np.linalg.norm(end - start, axis=-1)
    expected = np.sqrt(2 * np.pi) * sigma_mm * np.exp(-(distance**2) / (2 * sigma_mm**2))
    assert np.abs(projector.forward(image) - expected).max() < 0.006 * expected.max()


def test_forward_projection_of_a_uniform_box_gives_chord_lengths():
    grid = BIOGRAPH_MMR.grid(64)
    projector = Projector(BIOGRAPH_MMR, grid, lines=BIOGRAPH_MMR.lines_within(5))
    start, end = compute_lor_endpoints_mm(projector)
    chord_mm = 64 * grid.voxel_mm[0] * np.linalg.norm(end - start, axis=-1) / np.abs(end - start)[..., :2].max(axis=-1)
    transaxial_extent_mm = np.abs(end - start)[..., :2]
    unclipped_mask = (np.abs(start + end)[..., 2] < 150) & (
        transaxial_extent_mm.min(axis=-1) < 0.8 * transaxial_extent_mm.max(axis=-1)
    )
    np.testing.assert_allclose(
        projector.forward(np.ones(grid.shape))[unclipped_mask], chord_mm[unclipped_mask], rtol=1e-5
    )


def test_direct_planes_do_not_mix_slices():
    scanner = SMALL_SCANNER.direct_planes()
    image = np.zeros(scanner.grid(20).shape)
    image[:, :, 4] = 1
    assert np.flatnonzero(Projector(scanner, scanner.grid(20)).forward(image).any(axis=0)).tolist() == [4]


@pytest.mark.parametrize("span", [1, 3])
def test_results_do_not_depend_on_the_number_of_threads(monkeypatch, span):
    projector = Projector(replace(SMALL_SCANNER, span=span), SMALL_SCANNER.grid(45, 3.0))
    image, results = np.random.default_rng(0).random(projector.grid.shape), []
    for thread_count in ("1", "5"):
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        results.append(projector.back(projector.forward(image)))
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_projector_rejects_arrays_of_the_wrong_shape():
    projector = Projector(SMALL_SCANNER, SMALL_SCANNER.grid(20))
    for operation in (projector.forward, projector.back):
        with pytest.raises(ValueError, match="shape"):
            operation(np.ones((3, 3, 3)))


@given(st.integers(1, 12), st.integers(0, 7))
def test_each_ring_pair_is_in_exactly_one_plane_at_any_span(span, max_ring_difference):
    scanner = replace(SMALL_SCANNER, span=span, max_ring_difference=max_ring_difference)
    assert len(scanner.ring_pair_counts) == scanner.plane_count
    assert (scanner.ring_pair_counts.min() > 0, scanner.ring_pair_counts.sum()) == (
        True,
        sum(8 - abs(ring_difference) for ring_difference in range(-max_ring_difference, max_ring_difference + 1)),
    )
