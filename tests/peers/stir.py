"""Running STIR 6.3.1, and the phantom on which it is compared with petlift."""

import os
import subprocess
from pathlib import Path

import numpy as np

import petlift

RAY_TRACING_PARAMETERS = """Matrix type := Ray Tracing
Ray tracing matrix parameters :=
number of rays in tangential direction to trace for each bin := {rays}
End Ray tracing matrix parameters :="""
NIFTI_PARAMETERS = """output file format type := ITK
ITK Output File Format Parameters :=
default extension := .nii
End ITK Output File Format Parameters :="""
INSERTS = {(-42, 18, 12): 4.0, (30, -35, -14): 0.4, (25, 40, 6): 2.0}
"""Each sphere's centre in mm right, anterior and superior of the isocentre, and its contrast."""


def get_stir_environment():
    return {"STIR_CONFIG_DIR": str(next(Path(os.environ["PETLIFT_PEERS"]).glob("share/STIR*")) / "config")}


def get_stir_program(name):
    return Path(os.environ["PETLIFT_PEERS"]) / "bin" / name


def run_stir(directory, program, *arguments):
    command = [get_stir_program(program), *arguments]
    subprocess.run(command, cwd=directory, env=os.environ | get_stir_environment(), check=True, capture_output=True)


def write_osmaposl_parameters(directory, sinogram, *, size, iterations=3, subsets=21, rays=1, extra_lines=""):
    """Write `osem.par`, and return the path of the image that OSMAPOSL will write, in STIR's patient coordinates."""
    (directory / "osem.par").write_text(f"""OSMAPOSLParameters :=
objective function type := PoissonLogLikelihoodWithLinearModelForMeanAndProjData
PoissonLogLikelihoodWithLinearModelForMeanAndProjData Parameters :=
input file := {sinogram}
projector pair type := Matrix
Projector Pair Using Matrix Parameters :=
{RAY_TRACING_PARAMETERS.format(rays=rays)}
End Projector Pair Using Matrix Parameters :=
use subset sensitivities := 1
XY output image size (in pixels) := {size}
{extra_lines}
End PoissonLogLikelihoodWithLinearModelForMeanAndProjData Parameters :=
number of subsets := {subsets}
number of subiterations := {iterations * subsets}
save estimates at subiteration intervals := {iterations * subsets}
output filename prefix := stir
{NIFTI_PARAMETERS}
End :=
""")
    return directory / f"stir_{iterations * subsets}.nii"


def run_osmaposl(directory, sinogram, **settings):
    image_path = write_osmaposl_parameters(directory, sinogram, **settings)
    run_stir(directory, "OSMAPOSL", "osem.par")
    return petlift.read_image(image_path)


def run_forward_project(directory, image, template, output, *, rays=1):
    (directory / "forward.par").write_text(f"""Forward Projector parameters :=
type := Matrix
Forward Projector Using Matrix Parameters :=
{RAY_TRACING_PARAMETERS.format(rays=rays)}
End Forward Projector Using Matrix Parameters :=
End :=
""")
    run_stir(directory, "forward_project", output, image, template, "forward.par")


def create_offset_sphere_mask(grid, center_mm, radius_mm):
    """Return a sphere whose centre is given relative to the centre of `grid`."""
    offsets = grid.to_mm(np.moveaxis(np.indices(grid.shape), 0, -1)) - grid.corners_mm.mean(axis=0)
    return np.linalg.norm(offsets - center_mm, axis=-1) <= radius_mm


def create_insert_phantom(grid):
    """Return a sphere with three inserts, which is not invariant under any flip or permutation of the axes."""
    array = 1000.0 * create_offset_sphere_mask(grid, (0, 0, 0), 85)
    for center_mm, contrast in INSERTS.items():
        array[create_offset_sphere_mask(grid, center_mm, 16)] *= contrast
    return petlift.Volume(array, grid.affine, petlift.Unit.BQ_PER_ML, petlift.Modality.PET)


def compute_insert_contrasts(image):
    """Return the mean of each insert's interior, divided by the background mean."""
    background = image.array[create_offset_sphere_mask(image.grid, (-25, -35, 0), 20)].mean()
    return np.array(
        [image.array[create_offset_sphere_mask(image.grid, center_mm, 11)].mean() / background for center_mm in INSERTS]
    )
