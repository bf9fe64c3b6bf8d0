from dataclasses import replace

import numpy as np
import pytest

from petlift import BIOGRAPH_MMR, SCANNERS, Projector
from tests.peers.parallelproj import Parallelproj

pytestmark = pytest.mark.peer


@pytest.mark.parametrize("scanner", [BIOGRAPH_MMR.direct_planes(), replace(BIOGRAPH_MMR, span=1), *SCANNERS.values()])
@pytest.mark.parametrize(("size", "voxel_mm"), [(128, None), (75, 3.1)])
def test_the_projector_agrees_with_libparallelproj(scanner, size, voxel_mm):
    projector = Projector(scanner, scanner.grid(size, voxel_mm), lines=scanner.lines_within(134)[::97])
    peer_projector, rng = Parallelproj(projector), np.random.default_rng(0)
    for method_name, shape in (("forward", projector.grid.shape), ("back", projector.projection_shape)):
        values = rng.random(shape, np.float32)
        expected = getattr(peer_projector, method_name)(values)
        assert np.linalg.norm(getattr(projector, method_name)(values) - expected) < 1e-3 * np.linalg.norm(expected)
