"""A cohort and recipe settings that make the `wang2018` study small enough for a test."""

from dataclasses import replace

from petlift import Acquisition, Unit, Volume, write_image
from tests.scenes import add_noise, create_folded_sphere, create_sphere_mask

TINY_RECIPE_SETTINGS = {
    "cgan": {"patch": 16, "stride": 16, "epochs": 1, "width": 2},
    "compact": {"patch": 16, "width": 4, "batch": 2, "epochs": 0.01},
    "m-sr": {"epochs": 0.05, "stages": 1, "width": 2},
    "t-dl": {"epochs": 0.05, "width": 2},
    "auto-context": {"epochs": 0.2, "width": 2},
}


def write_two_group_cohort(directory, subject_count=8):
    """Write a cohort of two groups, with T1 images and hippocampus labels, and return `directory`.

    An SUV of 1 is 2,000 Bq/mL. Each low-dose scan has 5% more uptake than its full-dose scan.
    """
    acquisition = Acquisition(injected_bq=140e6, weight_kg=70, decay_correction="ADMIN")
    manifest_rows = ["subject,group,low_dose,full_dose,t1,labels"]
    for index in range(subject_count):
        truth = replace(create_folded_sphere(index, shape=(16, 16, 16), voxel_mm=4), acquisition=acquisition)
        labels = create_sphere_mask(truth.grid, 9, (-12, 0, 0)) + 2 * create_sphere_mask(truth.grid, 9, (12, 0, 0))
        images = {
            f"{index}-low.nii": add_noise(truth.with_array(1.05 * truth.array), 0.1, index),
            f"{index}-full.nii": add_noise(truth, 0.02, 100 + index),
            f"{index}-t1.nii": Volume(1000 - truth.array / 40, truth.affine),
            f"{index}-labels.nii": Volume(labels, truth.affine, Unit.LABEL),
        }
        for filename, image in images.items():
            write_image(image, directory / filename)
        (directory / f"{index}-labels.csv").write_text("index,name\n1,Left-Hippocampus\n2,Hippocampus_R\n")
        manifest_rows.append(",".join([f"Rossi{index}", ("Normal", "MCI")[index % 2], *images]))
    (directory / "manifest.csv").write_text("\n".join(manifest_rows))
    return directory
