"""Reference writers of Interfile sinograms, independent of petlift's writer."""

import numpy as np

_NUMBER_FORMATS = {"f": "float", "i": "signed integer", "u": "unsigned integer"}


def split_segments(sinogram):
    """Return each segment as a (view, plane, bin) array, in ascending order of ring difference."""
    scanner = sinogram.scanner
    dense_values = np.zeros((scanner.view_count * scanner.radial_bins, scanner.plane_count), np.float32)
    dense_values[sinogram.lines] = sinogram.values
    dense_values = dense_values.reshape(scanner.view_count, scanner.radial_bins, -1).swapaxes(1, 2)
    return np.split(dense_values, np.cumsum([segment.plane_count for segment in scanner.segments])[:-1], axis=1)


def format_interfile_list(values):
    return "{ " + ",".join(map(str, values)) + "}"


def write_stir_sinogram(
    sinogram, path, *, segment_order=None, is_view_major=True, dtype="<f4", offset=0, extra_lines=""
):
    """Write STIR's dialect. A key in `extra_lines` overrides the earlier line with that key."""
    scanner, segment_arrays, dtype = sinogram.scanner, split_segments(sinogram), np.dtype(dtype)
    segment_order = range(len(segment_arrays)) if segment_order is None else segment_order
    segments = [scanner.segments[index] for index in segment_order]
    if not is_view_major:
        segment_arrays = [array.swapaxes(0, 1) for array in segment_arrays]
    data_bytes = b"".join(segment_arrays[index].astype(dtype).tobytes() for index in segment_order)
    path.with_suffix(".s").write_bytes(bytes(offset) + data_bytes)
    view_axis, plane_axis = (3, 2) if is_view_major else (2, 3)
    path.write_text(f"""!INTERFILE :=
name of data file := {path.with_suffix(".s").name}
imagedata byte order := {"BIG" if dtype.byteorder == ">" else "LITTLE"}ENDIAN
!number format := {_NUMBER_FORMATS[dtype.kind]}
!number of bytes per pixel := {dtype.itemsize}
data offset in bytes[1] := {offset}
applied corrections := {{None}}
matrix axis label [4] := segment
matrix axis label [{view_axis}] := view
!matrix size [{view_axis}] := {scanner.view_count}
matrix axis label [{plane_axis}] := axial coordinate
!matrix size [{plane_axis}] := {format_interfile_list(segment.plane_count for segment in segments)}
matrix axis label [1] := tangential coordinate
!matrix size [1] := {scanner.radial_bins}
minimum ring difference per segment := {format_interfile_list(segment.ring_differences[0] for segment in segments)}
maximum ring difference per segment := {format_interfile_list(segment.ring_differences[-1] for segment in segments)}
Number of rings := {scanner.rings}
Number of detectors per ring := {scanner.crystals_per_ring}
Inner ring diameter (cm) := {scanner.radius_mm / 5 - 1.4}
Average depth of interaction (cm) := 0.7
Distance between rings (cm) := {scanner.ring_pitch_mm / 10}
{extra_lines}
!END OF INTERFILE :=
""")
    return path


def write_siemens_sinogram(prompts, path, *, randoms=None, position="HFS"):
    """Write Siemens' dialect for the mMR, as int16."""
    scanner, direct_index = prompts.scanner, len(prompts.scanner.segments) // 2
    segment_order = sorted(range(2 * direct_index + 1), key=lambda index: (abs(index - direct_index), index))
    data_sets = {"prompts": prompts} | ({"randoms": randoms} if randoms else {})
    with path.with_suffix("").open("wb") as file:
        for segment_arrays in map(split_segments, data_sets.values()):
            for index in segment_order:
                file.write(segment_arrays[index].swapaxes(0, 1).astype("<i2").tobytes())
    byte_count = path.with_suffix("").stat().st_size // len(data_sets)
    type_lines = "".join(f"scan data type description [{i + 1}]:={name}\n" for i, name in enumerate(data_sets))
    offset_lines = "".join(f"data offset in bytes [{i + 1}]:={i * byte_count}\n" for i in range(len(data_sets)))
    path.write_text(f"""!INTERFILE:=
!originating system:=2008
%SMS-MI header name space:=sinogram subheader
%SMS-MI version number:=3.4
!name of data file:={path.stem}
%compression:=off
image data byte order:=LITTLEENDIAN
%patient orientation:={position}
!PET data type:=emission
data format:=sinogram
number format:=signed integer
!number of bytes per pixel:=2
number of dimensions:=3
matrix axis label [1]:=bin
matrix axis label [2]:=projection
matrix axis label [3]:=plane
matrix size [1]:={scanner.radial_bins}
matrix size [2]:={scanner.view_count}
matrix size [3]:={scanner.plane_count}
%axial compression:={scanner.span}
%maximum ring difference:={scanner.max_ring_difference}
number of rings:=64
%number of segments:={len(segment_order)}
%segment table:={format_interfile_list(scanner.segments[index].plane_count for index in segment_order)}
%total number of sinograms:={scanner.plane_count}
%number of TOF time bins:=1
number of scan data types:={len(data_sets)}
{type_lines}{offset_lines}END OF INTERFILE :=
""")
    return path
