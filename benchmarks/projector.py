"""Forward + back projection beside libparallelproj 1.10.2, on the same LORs and cores.

Targets: agreement to 1e-3, 100x on the first case, and 40x on every one.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.timing import measure_median_time_s, print_table
from petlift import BIOGRAPH_MMR, SCANNERS, Projector
from petlift.operators.field_of_view import compute_fov_radius_mm
from tests.peers.parallelproj import Parallelproj

CASES = {
    "mMR, span 11, 128": (BIOGRAPH_MMR, 128),
    "mMR, span 11, 344": (BIOGRAPH_MMR, 344),
    "mMR, span 1, 128": (replace(BIOGRAPH_MMR, span=1), 128),
    "mMR, direct planes, 128": (BIOGRAPH_MMR.direct_planes(), 128),
    "Signa, span 2, 128": (SCANNERS["signa"], 128),
    "Signa, span 2, 344": (SCANNERS["signa"], 344),
    "Vision 600, span 19, 128": (SCANNERS["vision600"], 128),
    "HRRT, span 9, 128": (SCANNERS["hrrt"], 128),
}


def compare_projectors(name, scanner, size):
    """Return the table row for one of 21 subsets of the active LORs in the image's FOV."""
    grid, rng = scanner.grid(size), np.random.default_rng(0)
    lor_indices = scanner.lines_within(compute_fov_radius_mm(grid))
    projector = Projector(scanner, grid, lines=lor_indices[lor_indices // scanner.radial_bins % 21 == 0])
    peer_projector = Parallelproj(projector)
    fov_mask = np.hypot(*grid.mesh_mm()[:2]) < scanner.fov_radius_mm
    image = rng.random(grid.shape, np.float32) * fov_mask
    inputs = {"forward": image, "back": rng.random(projector.projection_shape, np.float32)}
    times_ms, peer_times_ms = (
        [
            1000 * measure_median_time_s(partial(getattr(implementation, method_name), values), repeat_count)
            for method_name, values in inputs.items()
        ]
        for implementation, repeat_count in ((projector, 21), (peer_projector, 1))
    )
    # The corners of a wide grid are outside the detectors, where the two programs end a LOR differently.
    masks = {"forward": 1, "back": fov_mask}
    results = [
        [
            getattr(implementation, method_name)(values) * masks[method_name]
            for implementation in (projector, peer_projector)
        ]
        for method_name, values in inputs.items()
    ]
    difference = max(np.linalg.norm(actual - expected) / np.linalg.norm(expected) for actual, expected in results)
    return (
        name,
        f"{np.prod(projector.projection_shape):,}",
        "{:.1f} + {:.1f}".format(*times_ms),
        "{:,.0f} + {:,.0f}".format(*peer_times_ms),
        f"{sum(peer_times_ms) / sum(times_ms):.0f}x",
        f"{difference:.0e}",
    )


if __name__ == "__main__":
    print_table(
        ("Scanner, matrix size", "LORs", "petlift, ms", "libparallelproj, ms", "Speed-up", "Relative difference"),
        (compare_projectors(name, *case) for name, case in CASES.items()),
    )
