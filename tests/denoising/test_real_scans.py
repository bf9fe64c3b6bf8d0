"""The bundled denoiser on real scans."""

import pytest

from tests.real_scans import BRAINS, CYLINDERS, denoise_real_scan, measure_brain_changes, measure_cylinder_changes


@pytest.mark.integration
@pytest.mark.parametrize("scan_name", BRAINS)
def test_denoise_preserves_mean_and_contrast_of_real_brain(data, scan_name):
    mean_change, gray_to_white_change, _ = measure_brain_changes(*denoise_real_scan(data, BRAINS[scan_name]))
    assert abs(mean_change) < 0.01
    assert abs(gray_to_white_change) < 0.03


@pytest.mark.integration
@pytest.mark.parametrize("scan_name", CYLINDERS)
def test_denoise_halves_noise_and_preserves_mean_of_real_cylinder(data, scan_name):
    mean_change, input_noise, output_noise = measure_cylinder_changes(*denoise_real_scan(data, CYLINDERS[scan_name]))
    assert abs(mean_change) < 0.01
    assert output_noise < input_noise / 2
