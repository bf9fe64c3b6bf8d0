"""`petlift reconstruct` beside STIR 6.3.1's OSMAPOSL, whole process against whole process. Targets: 30x, and 2 GB."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import petlift
from benchmarks.timing import measure_process, print_table
from tests.peers.stir import (
    compute_insert_contrasts,
    create_insert_phantom,
    get_stir_environment,
    get_stir_program,
    write_osmaposl_parameters,
)


def generate_rows(directory):
    petlift.project(create_insert_phantom(petlift.BIOGRAPH_MMR.grid(129)), directory / "prompts.hs", counts=2e8)
    command = [
        sys.executable,
        "-m",
        "petlift",
        "reconstruct",
        "prompts.hs",
        "-o",
        "petlift.nii",
        "--fwhm",
        0,
        "--overwrite",
    ]
    image_path = write_osmaposl_parameters(directory, "prompts.hs", size=129)
    stir_s, stir_gb = measure_process([get_stir_program("OSMAPOSL"), "osem.par"], directory, **get_stir_environment())
    stir_image = petlift.read_image(image_path)
    yield "STIR OSMAPOSL, ray-tracing matrix", f"{stir_s:.1f}", f"{stir_gb:.2f}", "", ""
    cache = {"NUMBA_CACHE_DIR": str(directory / "kernels")}
    for name, size, repeat_count in (
        ("petlift, first run (compiles)", 129, 1),
        ("petlift", 129, 5),
        ("petlift, the whole FOV (`--size 283`)", 283, 1),
    ):
        seconds, memory_gb = np.median(
            [measure_process([*command, "--size", size], directory, **cache) for _ in range(repeat_count)], axis=0
        )
        difference = np.abs(
            compute_insert_contrasts(petlift.read_image(directory / "petlift.nii"))
            / compute_insert_contrasts(stir_image)
            - 1
        ).max()
        yield (
            name,
            f"{seconds:.1f}",
            f"{memory_gb:.2f}",
            f"{stir_s / seconds:.0f}x" * (size == 129),
            f"{difference:.1%}",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_table(
            ("Program", "Seconds", "Peak memory, GB", "Speed-up", "Largest regional difference"),
            generate_rows(Path(temporary_directory)),
        )
