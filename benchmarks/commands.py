"""Time and peak memory of every command and its function, on small, typical and very large inputs.

`python -m benchmarks.commands [COMMAND...]`. `convert` is compared with dcm2niix. Targets: `--help` in 0.3 s, `info` on
NIfTI in 0.5 s, a simulated pair in 8 s, the demo in 60 s, a pseudo-CT in 10 s, the largest scan denoised in 6 GB, and
no cost that grows faster than its input.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.timing import measure_process, print_table

REPEAT_THRESHOLD_S = 6
SUBJECT_COUNTS = (2, 20, 200)

# Runs the command line `call_count` times in one process, and records the last call's time in the public function.
_TIMING_SCRIPT = """
import pathlib, sys, time
import petlift
from petlift.cli.main import main

call_count, function_name, *arguments = sys.argv[1:]

def time_function(*args, **kwargs):
    start_time = time.perf_counter()
    result = petlift.__getattr__(function_name)(*args, **kwargs)
    pathlib.Path("function-s").write_text(str(time.perf_counter() - start_time))
    return result

setattr(petlift, function_name, time_function)
for _ in range(int(call_count)):
    try:
        main(arguments)
    except SystemExit as system_exit:
        assert not system_exit.code
"""


def time_command(input_description, command_line):
    """Return the table row of one command.

    Below `REPEAT_THRESHOLD_S`, the command's time is the minimum of two runs, and its function is timed at its second
    call. A slower command runs once.
    """
    arguments = command_line.split()
    command = arguments[0]
    function_name = "denoise_cohort" if "--batch" in arguments else command.replace("-", "_")
    if "-o" in arguments:
        arguments.append("--overwrite")
    command_s, peak_memory_gb = measure_process(
        [sys.executable, "-c", _TIMING_SCRIPT, 1, function_name, *arguments], Path()
    )
    if command_s < REPEAT_THRESHOLD_S:
        command_s = min(command_s, measure_process([sys.executable, "-m", "petlift", *arguments], Path())[0])
        measure_process([sys.executable, "-c", _TIMING_SCRIPT, 2, function_name, *arguments], Path())
    function_time_text = "" if command == "--help" else f"{float(Path('function-s').read_text()):.2f}"
    for output_path in Path().glob("out*"):
        if output_path.is_dir():
            shutil.rmtree(output_path)
        else:
            output_path.unlink()
    return f"`{command}`", input_description, f"{command_s:.2f}", function_time_text, f"{peak_memory_gb:.2f}"


def time_dcm2niix(executable, size):
    options = ("-w", 1, "-z", "i", "-1", "-f", "peer", "-o", ".")
    command_s, peak_memory_gb = measure_process((executable, *options, inputs.write_pet_dicom(size)), Path())
    return "dcm2niix", f"DICOM to NIfTI, {size}", f"{command_s:.2f}", "", f"{peak_memory_gb:.2f}"


def build_command_lines():
    """Return (input description, command line) pairs by benchmark name. Generators write each input on first use."""
    pet_sizes = inputs.PET_VOXEL_MM_BY_SIZE

    def generate_cohort_commands(template, subject_counts=SUBJECT_COUNTS):
        for subject_count in subject_counts:
            yield f"{subject_count} subjects", template.format(cohort=inputs.write_paired_cohort(subject_count))

    def format_options(options):
        return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())

    return {
        "--help": [("", "--help")],
        "info": (
            (f"{format_name}, {size}", f"info {write_input(size)}")
            for format_name, write_input in (("NIfTI", inputs.write_pet_nifti), ("DICOM", inputs.write_pet_dicom))
            for size in pet_sizes
        ),
        "convert": (
            (f"DICOM to {format_name}, {size}", f"convert {inputs.write_pet_dicom(size)} -o {output_arguments}")
            for format_name, output_arguments in (("NIfTI", "out.nii.gz"), ("DICOM", "out --format dicom"))
            for size in pet_sizes
        ),
        "denoise": ((size, f"denoise {inputs.write_pet_nifti(size)} -o out.nii.gz --force") for size in pet_sizes),
        "batch": generate_cohort_commands("denoise {cohort} --batch -o out"),
        "regions": (
            (size, f"regions {inputs.write_pet_nifti(size)} --labels {inputs.write_labels(size)} -o out.csv")
            for size in pet_sizes
        ),
        "pseudo-ct": (
            (size, f"pseudo-ct --t1 {inputs.write_t1(size)} --model simulated -o out.nii.gz")
            for size in inputs.T1_VOXEL_MM_BY_SIZE
        ),
        "project": (
            (name, f"project {inputs.write_pet_nifti(inputs.TYPICAL_SIZE)} {format_options(options)} -o out.hs")
            for name, options in inputs.SINOGRAM_SAMPLINGS.items()
        ),
        "reconstruct": (
            (name, f"reconstruct {inputs.write_sinogram(name)} --size 129 -o out.nii.gz")
            for name in inputs.SINOGRAM_SAMPLINGS
        ),
        "prepare": generate_cohort_commands("prepare {cohort} -o out"),
        "train": generate_cohort_commands("train compact {cohort} -o out --epochs 0.1 --width 8"),
        "evaluate": generate_cohort_commands("evaluate default {cohort} -o out"),
        "study": generate_cohort_commands("study phantom {cohort} -o out --narrow 32 --shorten 400", (2, 200)),
        "simulate": [
            ("1 subject", "simulate -o out -n 1"),
            *(
                (f"{subject_count} subjects at 5 mm", f"simulate -o out -n {subject_count} --voxel 5 --no-pet")
                for subject_count in SUBJECT_COUNTS
            ),
        ],
        "demo": [("", "demo -o out")],
    }


def generate_rows(benchmark_names):
    """Yield the rows of `benchmark_names`, or of all benchmarks if it is empty."""
    for benchmark_name, command_lines in build_command_lines().items():
        if benchmark_name in benchmark_names or not benchmark_names:
            for input_description, command_line in command_lines:
                yield time_command(input_description, command_line)
    peer_directory = os.environ.get("PETLIFT_PEERS")
    if peer_directory and ("convert" in benchmark_names or not benchmark_names):
        for size in inputs.PET_VOXEL_MM_BY_SIZE:
            yield time_dcm2niix(Path(peer_directory) / "bin" / "dcm2niix", size)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        os.chdir(os.environ.get("PETLIFT_INPUTS", scratch_directory))
        print_table(("Command", "Input", "Command, s", "Function, s", "Peak memory, GB"), generate_rows(sys.argv[1:]))
