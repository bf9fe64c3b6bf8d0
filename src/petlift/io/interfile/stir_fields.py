"""The header fields that describe a sinogram in STIR's Interfile dialect."""

from petlift.core.scanner import Scanner


def build_stir_fields(scanner: Scanner, data_filename: str) -> dict[str, object]:
    """Return the fields for little-endian float32 data with the axes (segment, view, plane, bin), in header order."""
    segments = scanner.segments
    fields: dict[str, object] = {
        "!INTERFILE": "",
        "!imaging modality": "PT",
        "name of data file": data_filename,
        "originating system": "userdefined",
        "!type of data": "PET",
        "imagedata byte order": "LITTLEENDIAN",
        "!PET data type": "Emission",
        "applied corrections": ["None"],
        "!number format": "float",
        "!number of bytes per pixel": 4,
        "number of dimensions": 4,
    }
    sizes_by_label = {
        "tangential coordinate": scanner.radial_bins,
        "axial coordinate": [segment.plane_count for segment in segments],
        "view": scanner.view_count,
        "segment": len(segments),
    }
    for axis, (label, size) in enumerate(sizes_by_label.items(), 1):
        fields |= {f"matrix axis label [{axis}]": label, f"!matrix size [{axis}]": size}
    return fields | {
        "minimum ring difference per segment": [segment.ring_differences[0] for segment in segments],
        "maximum ring difference per segment": [segment.ring_differences[-1] for segment in segments],
        "Scanner parameters": "",
        "Number of rings": scanner.rings,
        "Number of detectors per ring": scanner.crystals_per_ring,
        "Inner ring diameter (cm)": round(scanner.radius_mm / 5, 7),
        "Average depth of interaction (cm)": 0,
        "Distance between rings (cm)": round(scanner.ring_pitch_mm / 10, 8),
        "Default bin size (cm)": round(scanner.bin_mm / 10, 8),
        "View offset (degrees)": scanner.view_offset_degrees,
        "Maximum number of non-arc-corrected bins": scanner.radial_bins,
        "Default number of arc-corrected bins": scanner.radial_bins,
        "Number of detector layers": 1,
        "end scanner parameters": "",
    }
