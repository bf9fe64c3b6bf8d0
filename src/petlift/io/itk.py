"""Reading MetaImage and NRRD images with SimpleITK."""

from pathlib import Path

import numpy as np

from petlift.core.arrays import Array
from petlift.core.grid import LPS_TO_RAS
from petlift.core.limits import check_image_shape
from petlift.core.volume import Volume
from petlift.io.subprocess_reader import run_in_subprocess
from petlift.runtime.errors import FileReadError, wrap_read_errors


def read_itk(path: Path) -> Volume:
    """Read the image in a subprocess, because ITK can crash on a damaged file."""
    with wrap_read_errors(str(path)):
        array, affine = run_in_subprocess(_read_array_and_affine, str(path))
    return Volume(array, affine)


def _read_array_and_affine(path: Array) -> list[Array]:
    """Run in the subprocess, which receives `path` as a 0D string array."""
    import SimpleITK as sitk

    with wrap_read_errors(str(path)):
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        axis_count, component_count = reader.GetDimension(), reader.GetNumberOfComponents()
        check_image_shape((*reader.GetSize(), component_count))
        if axis_count != 3 and (axis_count, component_count) != (4, 1):
            raise FileReadError(
                f"{path} must be a 3D image or a 4D scalar image, got {axis_count} dimensions and {component_count} "
                "components per voxel."
            )
        image = reader.Execute()
        array = sitk.GetArrayFromImage(image)
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(image.GetDirection(), (axis_count, axis_count))[:3, :3] * image.GetSpacing()[:3]
    affine[:3, 3] = image.GetOrigin()[:3]
    # NRRD stores the frames of a dynamic scan as the components of each voxel.
    return [array.T if component_count == 1 else array.transpose(2, 1, 0, 3), LPS_TO_RAS @ affine]
