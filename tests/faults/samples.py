"""A small, valid file of each format that petlift reads, with the commands that read it and its mutations."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk

import petlift
from tests.dicom_series import compress_series, create_enhanced_dataset, create_pet_slices, save_series
from tests.faults.mutations import (
    corrupt_bytes,
    corrupt_dicom_element,
    corrupt_ecat_header,
    corrupt_json_value,
    corrupt_nifti_header,
    corrupt_pixel_data,
    corrupt_text,
    truncate_content,
    wrap_in_gzip,
)
from tests.image_files import write_ecat, write_minc, write_siemens_image, write_stir_image
from tests.scenes import add_noise, create_folded_sphere, create_sphere_mask

STORED_DIRECTORY = Path(__file__).parent.parent / "stored" / "1"
TRANSFER_SYNTAXES = ("RLELossless", "JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless")
LABEL_TABLES = {
    "snap.txt": '1 255 0 0 1 1 1 "rim"\n2 0 255 0 1 1 1 "core"\n',
    "fsl.xml": '<atlas><header><type>Label</type></header><data><label index="1">rim</label></data></atlas>',
}


@dataclass
class Sample:
    """A file to fuzz. A mutation that is listed several times is drawn proportionally more often."""

    path: str
    commands: tuple[str, ...]
    mutations: tuple[Callable[[bytes, np.random.Generator], bytes], ...]
    weight: float = 1
    """The relative probability that a trial draws this sample."""
    is_multifile_series: bool = False
    """Whether a header mutation may be applied to every file in the directory of `path`."""


def _create_image_sample(path, *mutations, dicom_directory=None, has_labels=True, **sample_options):
    command_templates = (
        "convert {} -o out.nii.gz",
        "info {}",
        "denoise {} -o out.nii --force",
    )
    if has_labels:
        command_templates += ("regions {} --labels l.nii -o out.csv",)
    if dicom_directory:
        command_templates += ("convert {} -o out --units suv --format dicom",)
    return Sample(
        path,
        tuple(template.format(dicom_directory or path) for template in command_templates),
        (truncate_content, corrupt_bytes, *mutations),
        **sample_options,
    )


_JSON_MUTATIONS = (truncate_content, corrupt_bytes, *[corrupt_json_value] * 6)
_TEXT_MUTATIONS = (truncate_content, corrupt_bytes, *[corrupt_text] * 6)
_DENOISE_COMMAND = "denoise a.nii --model model -o out.nii --force"
_PSEUDO_CT_COMMAND = "pseudo-ct --t1 t1.nii.gz --model ct-model -o out.nii --force"
_RECONSTRUCT_COMMAND = "reconstruct sinogram.hs -o out.nii --size 6 --voxel 15 --subsets 1"
_RESUME_COMMAND = f"train compact {STORED_DIRECTORY / 'cohort'} -o unfinished --width 2 --patch 16 --epochs 0.5"

SAMPLES = [
    _create_image_sample("a.nii", *[corrupt_nifti_header] * 6, weight=3),
    _create_image_sample("z.nii.gz", wrap_in_gzip(corrupt_nifti_header)),
    Sample(
        "a.json",
        ("convert a.nii -o out.nii --units suv", "info a.nii", "regions a.nii --labels l.nii -o out.csv"),
        _JSON_MUTATIONS,
        weight=2,
    ),
    _create_image_sample("a.mgz", *[wrap_in_gzip(corrupt_bytes)] * 2),
    *(_create_image_sample(name) for name in ("one.mnc", "two.mnc", "a.zip")),
    *(_create_image_sample(name, corrupt_text, corrupt_text, weight=0.5) for name in ("a.mha", "a.mhd", "a.nrrd")),
    _create_image_sample("pair.hdr", *[corrupt_nifti_header] * 3, weight=0.5),
    _create_image_sample("pair.img", weight=0.2),
    _create_image_sample("ecat.v", *[corrupt_ecat_header] * 6, has_labels=False, weight=2),
    *(_create_image_sample(name, *[corrupt_text] * 6, has_labels=False) for name in ("stir.hv", "siemens.v.hdr")),
    _create_image_sample("stir.v", has_labels=False, weight=0.2),
    *(
        Sample(name, (f"regions a.nii --labels l.nii --names {name} -o out.csv",), _TEXT_MUTATIONS, weight=0.3)
        for name in LABEL_TABLES
    ),
    _create_image_sample(
        "classic/IM0", *[corrupt_dicom_element] * 6, dicom_directory="classic", weight=4, is_multifile_series=True
    ),
    _create_image_sample("enhanced/IM0", *[corrupt_dicom_element] * 4, dicom_directory="enhanced", weight=2),
    *(
        _create_image_sample(
            f"{syntax}/IM0", corrupt_dicom_element, *[corrupt_pixel_data] * 2, dicom_directory=syntax, weight=0.5
        )
        for syntax in TRANSFER_SYNTAXES
    ),
    Sample("sinogram.hs", (_RECONSTRUCT_COMMAND,), _TEXT_MUTATIONS, weight=4),
    Sample("sinogram.s", (_RECONSTRUCT_COMMAND,), (truncate_content, corrupt_bytes), weight=0.5),
    Sample("scanner.json", ("project a.nii -o out.hs --scanner scanner.json",), _JSON_MUTATIONS),
    Sample("list.csv", ("denoise list.csv -o out --model model --force",), _TEXT_MUTATIONS, weight=2),
    Sample("l.csv", ("regions a.nii --labels l.nii -o out.csv",), _TEXT_MUTATIONS),
    Sample("model/card.json", (_DENOISE_COMMAND,), _JSON_MUTATIONS, weight=3),
    Sample("model/weights.safetensors", (_DENOISE_COMMAND,), (truncate_content, corrupt_bytes), weight=0.3),
    Sample("ct-model/card.json", (_PSEUDO_CT_COMMAND,), _JSON_MUTATIONS),
    Sample("unfinished/petlift-checkpoints/plan.json", (_RESUME_COMMAND,), _JSON_MUTATIONS, weight=0.2),
    Sample(
        "unfinished/petlift-checkpoints/stage-1.safetensors",
        (_RESUME_COMMAND,),
        (truncate_content, corrupt_bytes),
        weight=0.3,
    ),
]


def write_samples(directory):
    phantom = create_folded_sphere(shape=(12, 12, 6), voxel_mm=4)
    stored_values = np.abs(add_noise(phantom).array).T.astype(np.uint16)
    scan = petlift.read_image(save_series(create_pet_slices(stored_values), directory / "classic"))
    decay_tags = {"DecayCorrected": "YES", "DecayCorrectionDateTime": "20240102100000"}
    save_series([create_enhanced_dataset(create_pet_slices(stored_values), **decay_tags)], directory / "enhanced")
    for syntax in TRANSFER_SYNTAXES:
        compress_series(save_series(create_pet_slices(stored_values), directory / syntax), syntax)
    shutil.make_archive(directory / "a", "zip", directory / "classic")
    for name in ("a.nii", "z.nii.gz"):
        petlift.write_image(scan, directory / name)
    petlift.write_image(
        petlift.Volume(1 + create_sphere_mask(phantom.grid, 9), scan.affine, petlift.Unit.LABEL), directory / "l.nii"
    )
    nib.save(nib.MGHImage(scan.array, scan.affine), directory / "a.mgz")
    for suffix in ("mha", "mhd", "nrrd"):
        image = sitk.ReadImage(directory / "a.nii")
        for key in image.GetMetaDataKeys():
            image.EraseMetaData(key)
        sitk.WriteImage(image, directory / f"a.{suffix}")
    for version, name in enumerate(("one.mnc", "two.mnc"), 1):
        write_minc(directory / name, scan.array.T, version=version, affine=scan.affine)
    nib.Nifti1Pair(scan.array, scan.affine).to_filename(directory / "pair.img")
    write_ecat(directory / "ecat.v", np.stack([stored_values.T // 2, stored_values.T // 4], axis=-1))
    write_stir_image(directory / "stir.hv", scan.array)
    write_siemens_image(directory / "siemens.v.hdr", scan.array)
    for name, text in LABEL_TABLES.items():
        (directory / name).write_text(text)
    (directory / "l.csv").write_text("index,name\n1,rim\n2,core\n")
    (directory / "list.csv").write_text(
        "subject,low_dose,low_dose_series,split,manifest_version\ns1,a.nii,,test,1\ns2,a.zip,3,,1\n"
    )
    scanner = {"rings": 8, "ring_pitch_mm": 4, "crystals_per_ring": 72, "radius_mm": 100, "radial_bins": 40}
    (directory / "scanner.json").write_text(json.dumps(scanner | {"span": 3, "max_ring_difference": 7}))
    for name in ("model", "ct-model", "unfinished"):
        shutil.copytree(STORED_DIRECTORY / name, directory / name)
    for name in ("sinogram.hs", "sinogram.s"):
        shutil.copy(STORED_DIRECTORY / name, directory)
    shutil.copy(STORED_DIRECTORY / "ct-cohort" / "0-t1.nii.gz", directory / "t1.nii.gz")
