"""Parsing of the scanner geometry and the storage order from the Interfile header of a sinogram."""

from dataclasses import dataclass, replace

import numpy as np

from petlift.core.scanner import BIOGRAPH_MMR, INTERACTION_DEPTHS_MM, SCANNERS, Scanner
from petlift.io.interfile.header import InterfileHeader
from petlift.runtime.errors import FileReadError, PetliftError, ResourceError

_ARC_CORRECTIONS = {"arccorrection", "arccorrected", "radialarccorrection"}
_GENERIC_SYSTEMS = ("", "unknown", "userdefined")
_SIEMENS_SYSTEMS = {"2008": BIOGRAPH_MMR, "1208": SCANNERS["vision600"]}
_MAX_BIN_COUNT = 2**32


@dataclass(frozen=True, kw_only=True)
class InterfileLayout:
    """The geometry and the storage order of a sinogram file.

    Attributes:
        scanner: The geometry and the sinogram sampling.
        segment_indices: The index into `scanner.segments` of each segment, in file order.
        is_view_major: Whether a segment's axes are (view, plane, bin), rather than (plane, view, bin).
        dtype: The data type of the data file.
        voxel_mm: The default transaxial voxel size for a reconstruction.
        is_raw_counts: Whether the file is in Siemens' dialect, and therefore contains uncorrected counts.
    """

    scanner: Scanner
    segment_indices: list[int]
    is_view_major: bool
    dtype: np.dtype
    voxel_mm: float
    is_raw_counts: bool


def parse_sinogram_layout(header: InterfileHeader) -> InterfileLayout:
    """Return the layout of a non-TOF sinogram in STIR's or Siemens' dialect. Every error names the header's path."""
    _check_is_supported_sinogram(header)
    dtype = header.get_dtype()
    axis_labels = [header.get_normalized_text(f"matrix axis label [{axis}]") for axis in range(1, 5)]
    is_siemens = axis_labels[:2] == ["bin", "projection"]
    try:
        scanner, segment_indices = (
            _parse_siemens_sampling(header) if is_siemens else _parse_stir_sampling(header, axis_labels)
        )
    except PetliftError as error:
        raise error if str(header.path) in str(error) else FileReadError(f"{header.path}: {error}") from None
    if (bin_count := scanner.view_count * scanner.radial_bins * scanner.plane_count) > _MAX_BIN_COUNT:
        raise ResourceError(f"{header.path} has {bin_count:,} bins, and the limit is 2^32.")
    default_bin_mm = 10 * header.get_float("default bin size (cm)", 0)
    return InterfileLayout(
        scanner=scanner,
        segment_indices=segment_indices,
        is_view_major=not is_siemens and axis_labels[2] == "view",
        dtype=dtype,
        voxel_mm=default_bin_mm if 0.5 < default_bin_mm / scanner.bin_mm < 2 else scanner.bin_mm,
        is_raw_counts=is_siemens,
    )


def _check_is_supported_sinogram(header: InterfileHeader) -> None:
    data_type = "".join(map(header.get_normalized_text, ("data format", "SMS-MI header name space", "type of data")))
    axis_labels = "".join(header.get_normalized_text(f"matrix axis label [{axis}]") for axis in range(1, 6))
    tof_bin_count = header.get_integer("number of TOF time bins", 1)
    frame_count = max(header.get_integer(key, 1) for key in ("number of time frames", "number of gates"))
    geometry_type = header.get_normalized_text(
        "scanner geometry (BlocksOnCylindrical/Cylindrical/Generic)", "cylindrical"
    )
    if "list" in data_type:
        problem = "is list-mode data. Histogram it first, for example with STIR's lm_to_projdata"
    elif header.get_normalized_text("compression") == "on":
        problem = "is compressed. Decompress it first, for example with Siemens' intfcompr"
    elif "timing" in axis_labels or "tof" in axis_labels or tof_bin_count > 1:
        problem = "is time-of-flight data. Sum its TOF bins first, for example with STIR's SSRB"
    elif not _ARC_CORRECTIONS.isdisjoint(header.get_normalized_list("applied corrections")):
        problem = "is arc-corrected. Use the sinogram without arc correction"
    elif geometry_type != "cylindrical":
        problem = "has a 'scanner geometry' other than Cylindrical, which is unsupported"
    elif frame_count > 1:
        problem = f"contains {frame_count} frames or gates, not 1. Split it first"
    elif "image" in header.get_normalized_text("PET data type") or axis_labels.startswith("xyz"):
        problem = "is an image, not a sinogram"
    else:
        return
    raise FileReadError(f"{header.path} {problem}.")


def _parse_stir_sampling(header: InterfileHeader, axis_labels: list[str]) -> tuple[Scanner, list[int]]:
    """Return the scanner, and the index into its segments of each segment of the file."""
    expected_labels = ("tangentialcoordinate", {"axialcoordinate", "view"}, "segment")
    if (axis_labels[0], {*axis_labels[1:3]}, axis_labels[3]) != expected_labels:
        raise FileReadError("The values of 'matrix axis label' are not those of a STIR or a Siemens sinogram.")
    view_axis, plane_axis = (3, 2) if axis_labels[2] == "view" else (2, 3)
    view_count = header.get_integer(f"matrix size [{view_axis}]")
    plane_counts = header.get_integers(f"matrix size [{plane_axis}]")
    min_ring_differences = header.get_integers("minimum ring difference per segment")
    max_ring_differences = header.get_integers("maximum ring difference per segment")
    if not len(min_ring_differences) == len(max_ring_differences) == len(plane_counts):
        raise FileReadError(
            f"The header lists {len(plane_counts)} segments, with {len(min_ring_differences)} minimum and "
            f"{len(max_ring_differences)} maximum ring differences. The three counts must be equal."
        )
    if not header.get_normalized_list("applied corrections"):
        raise FileReadError(
            "The header has no 'applied corrections', so STIR treats the data as arc-corrected, which petlift cannot "
            "read. If it is not arc-corrected, add the line: applied corrections := {None}"
        )
    geometry = _parse_ring_geometry(header)
    segment_ends = tuple(sorted(difference for difference in max_ring_differences if difference >= 0))
    if not segment_ends:
        raise FileReadError("The sinogram has no direct segment: every maximum ring difference is negative.")
    scanner = _with_sampling(geometry, header, view_count, segment_ends[-1], span=1, segment_ends=segment_ends)
    indices_by_segment = {
        (segment.ring_differences[0], segment.ring_differences[-1], segment.plane_count): index
        for index, segment in enumerate(scanner.segments)
    }
    file_segments = list(zip(min_ring_differences, max_ring_differences, plane_counts, strict=True))
    if sorted(file_segments) != sorted(indices_by_segment):
        raise FileReadError(
            f"The segments are not symmetric, or their plane counts are inconsistent with {scanner.rings} rings."
        )
    return scanner, [indices_by_segment[segment] for segment in file_segments]


def _parse_ring_geometry(header: InterfileHeader) -> Scanner:
    """Return the ring geometry with placeholder sampling. A built-in scanner that the header names gives defaults."""
    system_name = header.get_normalized_text("originating system") or header.get_normalized_text("scanner type")
    preset = _SIEMENS_SYSTEMS.get(system_name) or next((SCANNERS[key] for key in SCANNERS if key in system_name), None)
    depth_key, diameter_key = "average depth of interaction (cm)", "inner ring diameter (cm)"
    if not (preset or system_name in _GENERIC_SYSTEMS or header.get_text(depth_key)):
        raise FileReadError(
            f"The header names a scanner whose depth of interaction is unknown. Add the line: {depth_key} := VALUE"
        )
    default_depth_cm = INTERACTION_DEPTHS_MM[preset.name] / 10 if preset else 0
    diameter_cm = header.get_float(diameter_key, 0) or header.get_float("ring diameter (cm)", 0)
    if not diameter_cm:
        default_diameter_cm = 2 * (preset.radius_mm / 10 - default_depth_cm) if preset else None
        diameter_cm = header.get_float(diameter_key, default_diameter_cm)
    default_pitch_cm = preset.ring_pitch_mm / 10 if preset else None
    return Scanner(
        name=preset.name if preset else "cylinder",
        rings=header.get_integer("number of rings", preset.rings if preset else None),
        ring_pitch_mm=10 * header.get_float("distance between rings (cm)", default_pitch_cm),
        crystals_per_ring=header.get_integer(
            "number of detectors per ring", preset.crystals_per_ring if preset else None
        ),
        radius_mm=10 * (diameter_cm / 2 + header.get_float(depth_key, default_depth_cm)),
        view_offset_degrees=header.get_float("view offset (degrees)", preset.view_offset_degrees if preset else 0),
        radial_bins=1,
        max_ring_difference=0,
        span=1,
    )


def _parse_siemens_sampling(header: InterfileHeader) -> tuple[Scanner, list[int]]:
    """Return the scanner, and the indices into its segments of the file's segments 0, -1, +1, -2, and so on."""
    geometry = _SIEMENS_SYSTEMS.get(header.get_normalized_text("originating system"))
    if geometry is None:
        raise FileReadError(
            "In Siemens' dialect, 'originating system' must be 2008 (mMR) or 1208 (Vision 600). "
            "Convert the sinogram with STIR."
        )
    span = header.get_integer("axial compression")
    max_ring_difference = header.get_integer("maximum ring difference")
    scanner = _with_sampling(geometry, header, header.get_integer("matrix size [2]"), max_ring_difference, span=span)
    direct_index = len(scanner.segments) // 2
    oblique_indices = (direct_index + sign * offset for offset in range(1, direct_index + 1) for sign in (-1, 1))
    segment_indices = [direct_index, *oblique_indices]
    if header.get_integers("segment table") != [scanner.segments[index].plane_count for index in segment_indices]:
        raise FileReadError(
            f"The 'segment table' is inconsistent with an axial compression of {span} and {scanner.rings} rings."
        )
    return scanner, segment_indices


def _with_sampling(
    geometry: Scanner,
    header: InterfileHeader,
    view_count: int,
    max_ring_difference: int,
    *,
    span: int,
    segment_ends: tuple[int, ...] = (),
) -> Scanner:
    """Return `geometry` with the file's sampling. Gaps are left to the data, because simulations fill them."""
    if view_count != geometry.view_count:
        raise FileReadError(
            f"The sinogram has {view_count} views and the scanner has {geometry.view_count}, so it is mashed or a "
            "subset. Histogram it with all views."
        )
    return replace(
        geometry,
        gap_period=0,
        radial_bins=header.get_integer("matrix size [1]"),
        max_ring_difference=max_ring_difference,
        span=span,
        segment_ends=segment_ends,
    )
