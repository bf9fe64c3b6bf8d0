"""The block DCT, the learned Wiener filter, and the network that refines it."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from petlift import load_model
from petlift.networks.wiener import BlockDct
from petlift.training.tiling import predict_tiled
from tests.scenes import add_noise, create_folded_sphere


@given(st.tuples(*[st.integers(1, 25)] * 3))
def test_block_dct_reconstructs_image(half_shape):
    shape = [2 * half_length for half_length in half_shape]
    image = torch.rand(2, 1, *shape, generator=torch.Generator().manual_seed(0))
    dct = BlockDct(shape, image.device)
    torch.testing.assert_close(dct.reconstruct_image(dct.compute_coefficients(image)), image, atol=1e-4, rtol=0)


@pytest.fixture(name="network", scope="module")
def load_bundled_network():
    return load_model().stages[0].eval().requires_grad_(False)


def test_block_wiener_estimates_noise_level(network):
    ground_truth = torch.from_numpy(create_folded_sphere().array / 15_000)[None, None]
    for noise_sigma in (0.05, 0.3):
        noise = noise_sigma * torch.randn(ground_truth.shape, generator=torch.Generator().manual_seed(0))
        residual_rms = network.wiener(ground_truth + noise, torch.full((1, 3), 2.5)).residual_rms.mean()
        # The ratio can be below 1, because the filter passes the noise at frequencies with a high SNR.
        assert 0.7 < residual_rms / noise_sigma < 1.1


def test_refined_wiener_is_independent_of_tile_size(network):
    scan = add_noise(create_folded_sphere(shape=(160, 32, 32))).array[None, :, :, :]
    scan = np.tile(scan[:, 64:96], (1, 5, 1, 1)) / np.float32(15_000)

    def predict_batch(tiles):
        return network(torch.from_numpy(np.ascontiguousarray(tiles)), torch.full((1, 3), 2.5)).numpy()

    def predict_image(tile_size):
        return predict_tiled(
            predict_batch,
            scan,
            receptive_radius=network.receptive_radius,
            size_multiple=network.size_multiple,
            tile_size=tile_size,
        )

    np.testing.assert_allclose(predict_image(48), predict_image(176), atol=2e-3)
