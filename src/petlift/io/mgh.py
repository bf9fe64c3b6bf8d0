"""Reading MGH images, the format of FreeSurfer's segmentations."""

from pathlib import Path

import nibabel as nib

from petlift.core.volume import Volume
from petlift.io.voxels import open_image_file, read_voxels
from petlift.runtime.errors import FileReadError, wrap_read_errors

_GOOD_RAS_FLAG_BYTES = slice(28, 30)


def read_mgh(path: Path) -> Volume:
    with wrap_read_errors(str(path)), open_image_file(path) as stream:
        # Without this flag nibabel, like FreeSurfer, assumes coronal slices of 1 mm.
        if not any(stream.read(32)[_GOOD_RAS_FLAG_BYTES]):
            raise FileReadError(
                f"{path} does not define the left-right orientation: goodRASFlag is 0. Convert it again."
            )
        stream.seek(0)
        image = nib.MGHImage.from_stream(stream)
        return Volume(read_voxels(image, stream, path), image.affine)
