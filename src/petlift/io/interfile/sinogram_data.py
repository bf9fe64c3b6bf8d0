"""Conversion between the (LOR, plane) values of a `Sinogram` and the segments of a binary data file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from petlift.core.arrays import Array
from petlift.core.scanner import Scanner
from petlift.core.sinogram import Sinogram
from petlift.io.interfile.layout import InterfileLayout
from petlift.runtime.threads import map_in_threads, split_range

_VIEWS_PER_TASK = 12


def read_sinogram_data(path: Path, offset: int, layout: InterfileLayout, lor_indices: Array, scale: float) -> Sinogram:
    """Return the values of `lor_indices`, times `scale`, from the data set that starts at byte `offset` of `path`."""
    scanner = layout.scanner
    values = np.empty((len(lor_indices), scanner.plane_count), np.float32)
    view_bounds = _find_view_bounds(lor_indices, scanner)

    def read_views(view_slice: slice) -> None:
        # Each task maps the file separately, so that its pages are released when it ends.
        for plane_slice, segment_values in _iter_segments(np.memmap(path, layout.dtype, "r", offset), layout):
            for view in range(view_slice.start, view_slice.stop):
                row_slice = slice(view_bounds[view], view_bounds[view + 1])
                values[row_slice, plane_slice] = segment_values[view].T[_to_bin_index(lor_indices[row_slice], scanner)]
        values[view_bounds[view_slice.start] : view_bounds[view_slice.stop]] *= np.float32(scale)

    map_in_threads(read_views, split_range(scanner.view_count, _VIEWS_PER_TASK))
    return Sinogram(scanner, lor_indices, values)


def write_sinogram_data(sinogram: Sinogram, path: Path) -> None:
    """Write little-endian float32 values with the axes (segment, view, plane, bin), with 0 for omitted LORs."""
    scanner = sinogram.scanner
    view_bounds = _find_view_bounds(sinogram.lines, scanner)
    with path.open("wb") as file:
        for plane_slice in _list_plane_slices(scanner):
            for row_slice in map(slice, view_bounds[:-1], view_bounds[1:]):
                view_values = np.zeros((plane_slice.stop - plane_slice.start, scanner.radial_bins), "<f4")
                bin_index = _to_bin_index(sinogram.lines[row_slice], scanner)
                view_values[:, bin_index] = sinogram.values[row_slice, plane_slice].T
                file.write(view_values.data)


def _find_view_bounds(lor_indices: Array, scanner: Scanner) -> Array:
    """Return the row of the sorted `lor_indices` at which each view starts, followed by their length."""
    return np.searchsorted(lor_indices, np.arange(scanner.view_count + 1) * scanner.radial_bins)


def _to_bin_index(lor_indices: Array, scanner: Scanner) -> Array | slice:
    """Return the radial bins of one view's LORs, as a slice if contiguous, which copies several times faster."""
    bins = lor_indices % scanner.radial_bins
    return slice(bins[0], bins[-1] + 1) if len(bins) and bins[-1] - bins[0] == len(bins) - 1 else bins


def _list_plane_slices(scanner: Scanner) -> list[slice]:
    """Return the range of plane indices of each segment of `scanner`."""
    bounds = np.cumsum([0, *(segment.plane_count for segment in scanner.segments)])
    return list(map(slice, bounds[:-1], bounds[1:]))


def _iter_segments(file_values: Array, layout: InterfileLayout) -> Iterator[tuple[slice, Array]]:
    """Yield each segment's plane indices in the scanner, and its part of `file_values` as (view, plane, bin)."""
    scanner, start_index = layout.scanner, 0
    plane_slices = _list_plane_slices(scanner)
    for segment_index in layout.segment_indices:
        plane_count = scanner.segments[segment_index].plane_count
        stop_index = start_index + scanner.view_count * plane_count * scanner.radial_bins
        shape = (scanner.view_count, plane_count) if layout.is_view_major else (plane_count, scanner.view_count)
        segment_values = np.asarray(file_values[start_index:stop_index]).reshape(*shape, scanner.radial_bins)
        yield plane_slices[segment_index], segment_values if layout.is_view_major else segment_values.swapaxes(0, 1)
        start_index = stop_index
