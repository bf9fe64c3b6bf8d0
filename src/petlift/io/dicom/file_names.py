"""File names of the DICOM series that petlift writes. Importing this module does not load pydicom."""

DICOM_OUTPUT_PATTERN = "petlift-*.dcm"


def format_slice_filename(instance_number: int) -> str:
    """Return the name, matching `DICOM_OUTPUT_PATTERN`, of the file with this InstanceNumber."""
    return DICOM_OUTPUT_PATTERN.replace("*", f"{instance_number:05d}")
