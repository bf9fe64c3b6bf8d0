import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from petlift.networks.compact import CompactNet
from petlift.training.tiling import predict_sliding_window, predict_tiled


@given(st.tuples(*[st.integers(1, 40)] * 3))
def test_predict_sliding_window_reassembles_every_voxel(shape):
    image = np.random.default_rng(0).random((1, *shape), np.float32)
    prediction = predict_sliding_window(lambda patches: 2 * patches, image, patch_size=16, stride=12, batch_size=3)
    np.testing.assert_allclose(prediction, 2 * image, rtol=1e-5)


@pytest.mark.integration
def test_predict_tiled_is_independent_of_tile_size():
    torch.manual_seed(0)
    network, image = CompactNet(width=2), np.random.default_rng(0).random((1, 131, 9, 110), np.float32)
    torch.nn.init.normal_(network.head.weight)

    def predict_image(tile_size):
        with torch.no_grad():
            return predict_tiled(
                lambda tiles: network(torch.tensor(tiles)).numpy(),
                image,
                receptive_radius=network.receptive_radius,
                size_multiple=4,
                tile_size=tile_size,
            )

    np.testing.assert_allclose(predict_image(24), predict_image(1000), atol=2e-4)
