"""Writers of the image formats that petlift only reads."""

import h5py
import numpy as np
from nibabel import ecat
from nibabel.externals.netcdf import netcdf_file

SPATIAL_DIMENSIONS = ("xspace", "yspace", "zspace")


def write_minc(
    path, array, *, version=1, dimensions=SPATIAL_DIMENSIONS[::-1], affine=None, variables=None, **attributes
):
    """Write `array` with the given dimension order. `variables` maps a name to (data, dimensions, attributes)."""
    affine = np.diag([2.0, 3.0, 4.0, 1.0]) if affine is None else affine
    all_variables = {
        name: (0.0, (), {"step": affine[axis, axis], "start": affine[axis, 3], "spacing": "regular__"})
        for axis, name in enumerate(SPATIAL_DIMENSIONS)
    }
    all_variables |= {"image": (array, dimensions, attributes), "image-min": (0.0, (), {}), "image-max": (1.0, (), {})}
    all_variables |= variables or {}
    with netcdf_file(path, "w") if version == 1 else h5py.File(path, "w") as file:
        if version == 1:
            for name, size in zip(dimensions, array.shape, strict=True):
                file.createDimension(name, size)
        for name, (data, variable_dimensions, variable_attributes) in all_variables.items():
            data = np.asarray(data)
            if version == 1:
                variable = file.createVariable(name, data.dtype.char.lower(), variable_dimensions)
                variable.data[...] = data
                variable._attributes.update(variable_attributes)
            else:
                group = "image/0" if name.startswith("image") else "info" if name.endswith("-width") else "dimensions"
                dataset = file.create_dataset(f"minc-2.0/{group}/{name}", data=data)
                dataset.attrs.update(variable_attributes | {"dimorder": np.bytes_(",".join(variable_dimensions))})
    return path


def write_ecat(path, stored_values, *, frames=None, frame_numbers=None, **fields):
    """Write (x, y, z[, frame]) as int16 with 2 x 3 x 4 mm voxels. `frames` has subheader fields for each frame."""
    stored_values = stored_values.reshape(*stored_values.shape[:3], -1)
    frame_count = stored_values.shape[3]

    def encode_values(dtype, values):
        record = np.zeros((), dtype.newbyteorder(">"))
        for name, value in values.items():
            record[name] = value
        return record.tobytes().ljust(512, b"\0")

    defaults = {"magic_number": "MATRIX72v", "sw_version": 72, "file_type": 7, "num_frames": frame_count}
    defaults |= {"ecat_calibration_factor": 1, "calibration_unitS": 1, "data_units": "Bq/cc", "patient_orientation": 3}
    sampling_fields = {"data_type": 6, "num_dimensions": 3, "scale_factor": 1}
    for axis, size, size_cm in zip("xyz", stored_values.shape, (0.2, 0.3, 0.4), strict=False):
        sampling_fields |= {f"{axis}_dimension": size, f"{axis}_pixel_size": size_cm}
    content, directory_offset = bytearray(encode_values(ecat.hdr_dtype, defaults | fields)), None
    for first_frame_index in range(0, frame_count, 31):
        if directory_offset:
            content[directory_offset + 4 : directory_offset + 8] = (len(content) // 512 + 1).to_bytes(4, "big")
        directory, directory_offset = np.zeros((32, 4), ">i4"), len(content)
        content += bytes(512)
        for row, index in enumerate(range(first_frame_index, min(first_frame_index + 31, frame_count)), 1):
            start_block = len(content) // 512 + 1
            content += encode_values(ecat.subhdr_dtype, sampling_fields | (frames[index] if frames else {}))
            content += stored_values[..., index].T.astype(">i2").tobytes()
            content += bytes(-len(content) % 512)
            frame_number = frame_numbers[index] if frame_numbers else index + 1
            directory[row] = 0x1010000 + frame_number, start_block, len(content) // 512, 1
            directory[0] = 31 - row, 2, 0, row
        content[directory_offset : directory_offset + 512] = directory.tobytes()
    path.write_bytes(content)
    return path


def write_stir_image(path, array, *, extra_lines=""):
    """Write (x, y, z[, frame]) with 2 x 3 x 4 mm voxels."""
    array.T.astype("<f4").tofile(path.with_suffix(".v"))
    axis_lines = "".join(
        f"matrix axis label [{axis_number}] := {name}\n!matrix size [{axis_number}] := {size}\n"
        f"scaling factor (mm/pixel) [{axis_number}] := {axis_number + 1}\n"
        for axis_number, (name, size) in enumerate(zip("xyz", array.shape, strict=False), 1)
    )
    path.write_text(f"""!INTERFILE :=
name of data file := {path.with_suffix(".v").name}
!type of data := PET
imagedata byte order := LITTLEENDIAN
!PET data type := Image
!number format := float
!number of bytes per pixel := 4
number of dimensions := 3
{axis_lines}number of time frames := {np.prod(array.shape[3:], dtype=int)}
{extra_lines}
!END OF INTERFILE :=
""")
    return path


def write_siemens_image(path, array, *, extra_lines=""):
    """Write 2 x 3 x 4 mm voxels in Bq/mL, decay-corrected to the start of a scan one half-life after 200 MBq."""
    array.T.astype("<f4").tofile(path.with_suffix(""))
    axis_lines = "".join(
        f"matrix axis label[{axis_number}]:={name}\nmatrix size[{axis_number}]:={size}\n"
        f"scale factor (mm/pixel) [{axis_number}]:={axis_number + 1}\n"
        for axis_number, (name, size) in enumerate(zip("xyz", array.shape, strict=True), 1)
    )
    path.write_text(f"""!INTERFILE:=
%SMS-MI header name space:=image subheader
!name of data file:={path.stem}
%study date (yyyy:mm:dd):=2024:01:03
%study time (hh:mm:ss GMT+00:00):=00:49:46
isotope name:=F-18
isotope gamma halflife (sec):=6586.2
radiopharmaceutical:=FDG for Zzyzx
%tracer injection date (yyyy:mm:dd):=2024:01:02
%tracer injection time (hh:mm:ss GMT+00:00):=23:00:00
tracer activity at time of injection (Bq):=2e+008
image data byte order:=LITTLEENDIAN
%patient orientation:=HFS
%image orientation:={{1,0,0,0,1,0}}
!PET data type:=image
number format:=float
!number of bytes per pixel:=4
{axis_lines}quantification units:=Bq/ml
%decay correction:=reftime
%decay correction reference date (yyyy:mm:dd):=2024:01:03
%decay correction reference time (hh:mm:ss GMT+00:00):=00:49:46
applied corrections:={{normalization,measured attenuation correction,decay correction}}
!image duration (sec):=600
!image relative start time (sec):=0
{extra_lines}
""")
    return path
