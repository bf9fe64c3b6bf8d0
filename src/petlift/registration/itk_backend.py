"""Rigid and affine registration at one resolution level, with SimpleITK."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from petlift.core.arrays import Array
from petlift.core.volume import Volume
from petlift.runtime.errors import AlignmentError
from petlift.transforms.resampling import downsample_volume

_DEFAULT_SAMPLE_COUNT = 30_000
_ITK_UNIT_MM = 60.0
"""About a brain's radius. In this unit, equal steps of rotation, scale and translation displace a brain equally."""

MetricAndTransform = tuple[float, sitk.Transform]
"""The final similarity, or -1 if the images no longer overlap, and the transform."""


@dataclass(frozen=True)
class ItkImagePair:
    """The fixed and the moving image at one resolution level."""

    fixed_image: sitk.Image
    moving_image: sitk.Image

    @classmethod
    def from_volumes(cls, fixed_volume: Volume, moving_volume: Volume, voxel_mm: float) -> "ItkImagePair":
        """Downsample both volumes to `voxel_mm`, and scale their intensities to the range from 0 to 1."""
        return cls(*(_to_itk_image(_normalize_volume(volume, voxel_mm)) for volume in (fixed_volume, moving_volume)))

    def create_initial_transforms(self) -> list[sitk.Euler3DTransform]:
        """Return the identity, the alignment of the centres of mass, and the latter shifted axially by +-35 mm."""
        try:
            centering_transform = sitk.Euler3DTransform(
                sitk.CenteredTransformInitializer(self.fixed_image, self.moving_image, sitk.Euler3DTransform())
            )
        except RuntimeError as error:
            raise AlignmentError("The images cannot be registered: one is empty or has too few voxels.") from error
        translations = [
            np.zeros(3),
            *(np.add(centering_transform.GetTranslation(), (0, 0, z_mm / _ITK_UNIT_MM)) for z_mm in (0, 35, -35)),
        ]
        center = centering_transform.GetCenter()
        return [sitk.Euler3DTransform(center, 0, 0, 0, translation.tolist()) for translation in translations]

    def optimize_transform(
        self,
        transform: sitk.Transform,
        *,
        has_same_contrast: bool,
        include_margin: bool = True,
        sample_count: int = _DEFAULT_SAMPLE_COUNT,
    ) -> MetricAndTransform:
        """Optimise `transform` in place.

        Args:
            transform: The initial transform, whose type determines the degrees of freedom.
            has_same_contrast: Maximise the correlation instead of the mutual information.
            include_margin: Compute the metric over the fixed image's foreground and a margin of 2 voxels, instead of
                over its bright interior only.
            sample_count: The number of voxels on which the metric is computed.
        """
        fixed_image, moving_image = sitk.Image(self.fixed_image), sitk.Image(self.moving_image)
        fixed_image.MakeUnique()  # ITK modifies its input images, so threads cannot share them.
        moving_image.MakeUnique()
        min_spacing, method = float(np.min(fixed_image.GetSpacing())), sitk.ImageRegistrationMethod()
        metric_mask = (
            sitk.BinaryDilate(fixed_image > 0.15, [2] * 3)
            if include_margin
            else sitk.BinaryMorphologicalClosing(fixed_image > 0.4, [2] * 3)
        )
        if has_same_contrast:
            method.SetMetricAsCorrelation()
        else:
            method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricFixedMask(metric_mask)
        sampling_fraction = sample_count / (1 + int(np.count_nonzero(sitk.GetArrayViewFromImage(metric_mask))))
        if sampling_fraction < 1:
            method.SetMetricSamplingStrategy(method.RANDOM)
            method.SetMetricSamplingPercentage(sampling_fraction, 1)
        method.SetMetricUseFixedImageGradientFilter(False)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(min_spacing / 2, min_spacing / 200, 100, 0.6, 1e-9)
        method.SetNumberOfWorkUnits(1)  # The summation order affects the result, which must be reproducible.
        method.SetInitialTransform(transform)
        # ITK would print a warning for each step that has few valid points. The similarity reports that failure.
        sitk.ProcessObject.SetGlobalWarningDisplay(False)
        try:
            method.Execute(fixed_image, moving_image)
        except RuntimeError:
            return -1, transform
        metric_value = -method.GetMetricValue()
        if metric_value < 0:
            return -1, transform
        # ITK's correlation metric is the squared correlation.
        return metric_value**0.5 if has_same_contrast else metric_value, transform


def to_affine_transform(transform: sitk.Transform) -> sitk.AffineTransform:
    return sitk.AffineTransform(transform.GetMatrix(), transform.GetTranslation(), transform.GetCenter())


def to_matrix_mm(transform: sitk.Transform) -> Array:
    """Return `transform` as a 4 x 4 matrix on positions in mm."""
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(transform.GetMatrix(), (3, 3))
    matrix[:3, 3] = np.multiply(transform.TransformPoint((0.0, 0.0, 0.0)), _ITK_UNIT_MM)
    return matrix


def _normalize_volume(volume: Volume, voxel_mm: float) -> Volume:
    """Downsample `volume` and scale it from 0 to 1, with hot spots clipped so that they do not dominate the metric."""
    coarse_volume = downsample_volume(volume.compute_mean_frame(), voxel_mm)
    background_level = np.percentile(coarse_volume.array, 5)
    array = np.maximum(coarse_volume.array - background_level, 0)
    max_intensity = np.percentile(array[array >= array.mean()], 99.5) or 1
    return coarse_volume.with_array(np.minimum(array / max_intensity, 1))


def _to_itk_image(volume: Volume) -> sitk.Image:
    """Convert a static `volume`. It stays in RAS, not LPS, because only transforms between such images are used."""
    image = sitk.GetImageFromArray(np.ascontiguousarray(volume.array.T))
    voxel_mm = volume.grid.voxel_mm
    image.SetSpacing([size_mm / _ITK_UNIT_MM for size_mm in voxel_mm])
    image.SetOrigin((volume.affine[:3, 3] / _ITK_UNIT_MM).tolist())
    image.SetDirection((volume.affine[:3, :3] / voxel_mm).ravel().tolist())
    return image
