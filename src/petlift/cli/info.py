"""`petlift info`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

import petlift
from petlift.cli.fact_options import add_fact_options
from petlift.cli.options import (
    Image,
    Series,
)
from petlift.runtime.messages import format_message

if TYPE_CHECKING:
    from petlift.workflows.info import ImageInfo


@add_fact_options
def run_info(
    image: Image,
    series: Series = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON list, with an entry for each series.")] = False,
    *,
    facts: "petlift.Facts",
) -> None:
    """Show the metadata of a scan, and the rule that gives its SUV.

    It lists every series of a DICOM export. The output never identifies the patient.
    """
    entries = petlift.info(image, series=series, facts=facts)
    if as_json:
        print(json.dumps([_format_nested_messages(asdict(entry)) for entry in entries], indent=2, default=str))
        return
    for entry in entries:
        if entry.series:
            print(f"Series {entry.series}: {entry.modality} {entry.description!r}")
        else:
            print(f"Modality: {entry.modality}")
        for label, text in _generate_rows(entry):
            if text:
                print(f"  {label:<10}{_replace_unprintable(format_message(text))}")


def _generate_rows(entry: "ImageInfo") -> Iterator[tuple[str, str | None]]:
    yield "problem", entry.problem
    if not (acquisition := entry.acquisition):
        return
    shape_text = " x ".join(map(str, entry.shape or ()))
    voxel_size_text = " x ".join(f"{size_mm:.3g}" for size_mm in entry.voxel_mm or ())
    half_life_text = acquisition.half_life_s and f"half-life {acquisition.half_life_s / 60:.2f} min"
    yield "image", f"{shape_text} voxels of {voxel_size_text} mm"
    yield "coverage", acquisition.rules.get("coverage")
    yield "unit", entry.unit
    yield "scanner", _join_parts(acquisition.manufacturer, acquisition.scanner_model, acquisition.reconstruction)
    yield "tracer", _join_parts(acquisition.tracer, acquisition.radionuclide, half_life_text)
    yield "dose", _join_parts(acquisition.injected_bq and f"{acquisition.injected_bq / 1e6:.4g} MBq")
    yield "weight", _join_parts(acquisition.weight_kg and f"{acquisition.weight_kg:g} kg")
    yield "times", _format_timing(acquisition)
    yield "SUV", entry.suv


def _format_timing(acquisition: "petlift.Acquisition") -> str:
    injection_s, durations_s = acquisition.injection_s, acquisition.frame_durations_s
    return _join_parts(
        acquisition.time_zero and f"time zero {acquisition.time_zero:%H:%M:%S}",
        injection_s is not None
        and f"scan starts {(acquisition.scan_start_s - injection_s) / 60:.1f} min after injection",
        durations_s and f"{len(durations_s)} frame(s), {sum(durations_s) / 60:.1f} min in all",
    )


def _format_nested_messages(value: object) -> object:
    if isinstance(value, dict):
        return {key: _format_nested_messages(item) for key, item in value.items()}
    return format_message(value) if isinstance(value, str) else value


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _join_parts(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)
