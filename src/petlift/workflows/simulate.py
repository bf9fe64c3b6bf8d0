"""`petlift simulate`: a cohort with known ground truth."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path

from petlift import __version__
from petlift.core.array_backend import select_physics_device
from petlift.core.paths import StrPath
from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.datasets.manifest import MANIFEST_FILENAME, write_manifest
from petlift.io.atomic import stage_output_directory
from petlift.io.images import read_image, write_image
from petlift.io.label_names import find_label_table, read_label_names, write_label_names
from petlift.io.labels import read_labels
from petlift.io.protected_inputs import ProtectedInputs
from petlift.runtime.errors import ArgumentError, PetliftError
from petlift.runtime.executors import run_tasks
from petlift.runtime.progress import ProgressCallback, ignore_progress
from petlift.runtime.threads import map_in_threads
from petlift.simulation.cohorts import CohortSimulator, SimulatedCase
from petlift.simulation.heads import SourceAnatomy, build_head_from_pet
from petlift.simulation.label_maps import build_head_from_label_map
from petlift.simulation.labels import Tracer, get_label_names, has_structure_labels
from petlift.simulation.lesions import MAX_LESION_COUNT
from petlift.simulation.parcellation import Parcellation
from petlift.simulation.protocol import Protocol

logger = logging.getLogger(__name__)

TRUTH_FORMAT_VERSION = 1
_DEFAULT_HEAD_COUNT = 8


def simulate(
    output: StrPath,
    *,
    subjects: int | None = None,
    anatomy: Sequence[StrPath | Volume] = (),
    parcellation: StrPath | Volume | None = None,
    from_pet: Sequence[StrPath | Volume] = (),
    phantoms: int = 0,
    mci_fraction: float = 0.5,
    severe_atrophy_fraction: float = 0.0,
    lesions: int = 2,
    tracers: Sequence[Tracer | str] = (Tracer.FDG,),
    any_build: bool = False,
    protocol: Protocol | None = None,
    randomise: bool = False,
    seed: int = 0,
    device: str = "cpu",
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Path:
    """Write a cohort of simulated scans with known ground truth.

    Args:
        output: The directory for the manifest and for one subdirectory per subject.
        subjects: The number of heads, which use the source anatomies cyclically. The default is one per source
            anatomy, or 8 from the built-in head if `anatomy` and `from_pet` are empty.
        anatomy: Label images in BrainWeb's or FreeSurfer's numbering, to use as source anatomies.
        parcellation: The Desikan-Killiany parcels in MNI space, for the FreeSurfer images of `anatomy` that have no
            parcels. It must have FreeSurfer's numbers, or a table of names beside it.
        from_pet: Static full-dose brain PET images, to use as source anatomies.
        phantoms: The number of random phantoms to add.
        mci_fraction: The fraction of heads with simulated mild cognitive impairment (MCI), from 0 to 1.
        severe_atrophy_fraction: The fraction of heads with severe atrophy, from 0 to 1, independently of MCI.
        lesions: The number of lesions per head, from 0 to 30. They alternate between hot and cold.
        tracers: The uptake patterns from which each head draws one: `"fdg"`, `"amyloid"`, `"amyloid-positive"`,
            `"tau"`, `"striatal"`, `"dopaminergic"` or `"amino-acid"`. They do not apply to the heads of `from_pet`.
        any_build: Whether to widen the variation of the skull, scalp and sinuses to the extremes of adult anatomy.
        protocol: The acquisition and reconstruction settings. The default is the protocol of Wang et al. 2018.
        randomise: Whether to draw a protocol for each subject. The settings passed explicitly to `protocol` are fixed.
        seed: The random seed, >= 0. The same seed and arguments reproduce the cohort.
        device: `"cpu"`, or `"cuda"`, `"cuda:N"` or `"auto"` to simulate PET on a GPU, which gives a different noise
            realisation.
        scheduler: The address of a Dask scheduler on whose workers the subjects are simulated.
        overwrite: Whether to replace files of the same name if `output` is not empty.
        progress: A callback that is called after each subject.

    Returns:
        The path of the cohort's manifest.

    Raises:
        ArgumentError: An argument is out of range, `protocol` combines thinning with an uptake drift, or
            `parcellation` is passed without a FreeSurfer image in `anatomy`.
        DataError: An image of `anatomy` or `from_pet` is unsuitable as a source anatomy, or `parcellation` is not
            the Desikan-Killiany atlas in MNI space.
        OutputError: `output` is not empty and `overwrite` is false, or an output would replace an input.
    """
    output_directory = Path(output)
    head_count = (len(anatomy) + len(from_pet) or _DEFAULT_HEAD_COUNT) if subjects is None else subjects
    protocol = protocol or Protocol()
    fractions = {"mci_fraction": mci_fraction, "severe_atrophy_fraction": severe_atrophy_fraction}
    _check_arguments(head_count, phantoms, fractions, lesions, tracers, seed, protocol)
    if not scheduler:
        select_physics_device(device)  # Fail early. On a cluster, only the workers need the device.
    simulator = CohortSimulator(
        head_count=head_count,
        mci_fraction=mci_fraction,
        severe_atrophy_fraction=severe_atrophy_fraction,
        lesion_count=lesions,
        tracers=tuple(map(Tracer, tracers)),
        has_random_morphology=any_build,
        protocol=protocol,
        has_random_protocol=randomise,
        seed=seed,
    )

    subject_ids = [f"sim-{index + 1:03d}" for index in range(head_count + phantoms)]
    names_path = find_label_table(Path(parcellation)) if isinstance(parcellation, str | PathLike) else None
    ProtectedInputs(images=[*anatomy, *from_pet, parcellation], files=[names_path]).check_outputs(
        files=[output_directory / MANIFEST_FILENAME],
        directories=[output_directory / subject_id for subject_id in subject_ids],
    )
    logger.info("Simulating %d heads and %d phantoms with seed %d on %s", head_count, phantoms, seed, device)
    start_time = time.perf_counter()
    with stage_output_directory(output_directory.absolute(), overwrite=overwrite) as staging_directory:
        progress("Simulating", 0, "reading the anatomy")
        anatomies = _load_label_maps(anatomy, parcellation, names_path)
        anatomies += _load_anatomies(from_pet, build_head_from_pet)

        def simulate_and_write_case(task: tuple[int, SourceAnatomy | None]) -> Case:
            index, source_anatomy = task
            simulated_case = simulator.simulate_case(index, source_anatomy, select_physics_device(device))
            return _write_case(simulated_case, seed, staging_directory / subject_ids[index])

        tasks = [(index, anatomies[index % len(anatomies)] if anatomies else None) for index in range(len(subject_ids))]
        cases = {}
        for index, case in run_tasks(simulate_and_write_case, tasks, scheduler):
            cases[index] = case
            progress("Simulating", len(cases) / len(tasks), f"subject {len(cases)} of {len(tasks)}")
        write_manifest([cases[index] for index in sorted(cases)], staging_directory)
    logger.info("Simulated %d cases in %.1f s", len(cases), time.perf_counter() - start_time)
    return output_directory / MANIFEST_FILENAME


def _check_arguments(
    head_count: int,
    phantom_count: int,
    fractions: dict[str, float],
    lesion_count: int,
    tracers: Sequence[Tracer | str],
    seed: int,
    protocol: Protocol,
) -> None:
    if not (min(head_count, phantom_count) >= 0 and head_count + phantom_count > 0):
        raise ArgumentError(
            f"`subjects` and `phantoms` must be >= 0 and their sum >= 1, got {head_count} and {phantom_count}."
        )
    for parameter_name, fraction in fractions.items():
        if not 0 <= fraction <= 1:
            raise ArgumentError(f"`{parameter_name}` must be from 0 to 1, got {fraction}.")
    if not 0 <= lesion_count <= MAX_LESION_COUNT:
        raise ArgumentError(f"`lesions` must be from 0 to {MAX_LESION_COUNT}, got {lesion_count}.")
    if not (tracers and set(tracers) <= set(Tracer)):
        raise ArgumentError(f"`tracers` must be one or more of {', '.join(Tracer)}, got {list(map(str, tracers))}.")
    if not seed >= 0:
        raise ArgumentError(f"`seed` must be >= 0, got {seed}.")
    if protocol.low_dose == "thinned" and protocol.uptake_drift:
        raise ArgumentError(
            f'`uptake_drift` must be 0 with `low_dose="thinned"`, got {protocol.uptake_drift}: thinned counts come '
            'from the full-dose scan. Use `low_dose="later"`.'
        )


def _load_label_maps(
    sources: Sequence[StrPath | Volume], parcellation: StrPath | Volume | None, names_path: Path | None
) -> list[SourceAnatomy]:
    if parcellation is None:
        return _load_anatomies(sources, build_head_from_label_map)
    parcels = Parcellation.from_atlas(read_labels(parcellation), read_label_names(names_path) if names_path else {})
    anatomies = _load_anatomies(sources, partial(build_head_from_label_map, parcellation=parcels))
    if not any(has_structure_labels(anatomy.labels) for anatomy in anatomies):
        raise ArgumentError(
            "`parcellation` applies only to images in FreeSurfer's numbering, and `anatomy` has none. Omit it."
        )
    return anatomies


def _load_anatomies(
    sources: Sequence[StrPath | Volume], build_anatomy: Callable[[Volume], SourceAnatomy]
) -> list[SourceAnatomy]:
    anatomies = []
    for source in sources:
        volume = source if isinstance(source, Volume) else read_image(source)
        try:
            anatomies.append(build_anatomy(volume))
        except PetliftError as error:
            raise error if source is volume else type(error)(f"{source}: {error}") from None
    return anatomies


def _write_case(case: SimulatedCase, seed: int, case_directory: Path) -> Case:
    shutil.rmtree(case_directory, ignore_errors=True)  # A killed worker may have left partial output.
    case_directory.mkdir()
    paths = {column: case_directory / f"{column}.nii.gz" for column in case.images}
    map_in_threads(lambda column: write_image(case.images[column], paths[column], description="Simulated"), paths)
    if "labels" in case.images:
        write_label_names(get_label_names(case.images["labels"].array), case_directory / "labels.csv")
    ground_truth = {
        "format_version": TRUTH_FORMAT_VERSION,
        "petlift_version": __version__,
        "seed": seed,
        "protocol": case.protocol.model_dump(),
        "lesions": [asdict(lesion) for lesion in case.lesions],
        "tracer": case.tracer,
        "uptake_pattern": case.pattern_parameters,
        "severe_atrophy": asdict(case.severe_atrophy) if case.severe_atrophy else None,
    }
    (case_directory / "truth.json").write_text(json.dumps(ground_truth, indent=2) + "\n", encoding="utf-8")
    return Case(subject=case_directory.name, images=paths, group=case.group, source=case.source_name)
