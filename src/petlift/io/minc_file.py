"""The variables of a MINC 1 (netCDF) or MINC 2 (HDF5) file, behind one interface."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from petlift.core.limits import MAX_VOXEL_COUNT
from petlift.io.voxels import is_gzipped, open_image_file
from petlift.runtime.errors import ResourceError

_MAX_BYTE_COUNT = 8 * MAX_VOXEL_COUNT
_CHUNK_BYTE_COUNT = 2**24


@dataclass(frozen=True)
class MincVariable:
    """A netCDF variable or an HDF5 dataset, with its dimension names and attributes."""

    data: Any
    """An array, or an HDF5 dataset that has not been read yet."""
    dimensions: tuple[str, ...]
    attributes: Mapping[str, Any]

    def get_text(self, name: str, default: str = "") -> str:
        """Return a text attribute without MINC's padding, as in `signed__`."""
        value = self.attributes.get(name, default)
        return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip("_\0 ")


@contextmanager
def open_minc(path: Path) -> Iterator[dict[str, MincVariable]]:
    """Yield the image, its scaling variables and its dimension variables, by name."""
    with open_image_file(path) as stream:
        is_netcdf = stream.read(3) == b"CDF"
    if is_netcdf:
        from nibabel.externals.netcdf import netcdf_file

        # Parsing from memory prevents a damaged header from causing an allocation larger than the file.
        with netcdf_file(_read_into_memory(path)) as file:
            yield {
                name: MincVariable(variable.data, variable.dimensions, variable._attributes)
                for name, variable in file.variables.items()
            }
        return
    import h5py  # type: ignore[import-untyped]

    with h5py.File(_read_into_memory(path) if is_gzipped(path) else path, "r") as file:
        groups = (file["minc-2.0"].get(name, {}) for name in ("info", "dimensions", "image/0"))
        items = (item for group in groups for item in group.items())
        yield {name: _wrap_dataset(item) for name, item in items if isinstance(item, h5py.Dataset)}


def _wrap_dataset(dataset: Any) -> MincVariable:
    dimension_order = MincVariable(dataset, (), dataset.attrs).get_text("dimorder")
    # A scalar can keep the dimorder of the variable that it replaced.
    return MincVariable(dataset, tuple(dimension_order.split(",")[: dataset.ndim]), dataset.attrs)


def _read_into_memory(path: Path) -> io.BytesIO:
    content = io.BytesIO()
    with open_image_file(path) as stream:
        for chunk in iter(partial(stream.read, _CHUNK_BYTE_COUNT), b""):
            content.write(chunk)
            if content.tell() > _MAX_BYTE_COUNT:
                raise ResourceError(f"{path} is past the limit of {_MAX_BYTE_COUNT >> 30} GiB of uncompressed data.")
    content.seek(0)
    return content
