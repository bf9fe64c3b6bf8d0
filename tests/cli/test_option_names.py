"""A message names a parameter in Python, and its option on the command line."""

import inspect
import json
import re
from dataclasses import fields

import pytest

import petlift
from petlift import ArgumentError, Facts, MetadataError, Protocol
from petlift.cli.main import build_command_group
from petlift.cli.option_names import collect_option_names
from petlift.runtime.messages import format_message, use_option_names
from tests.dicom_series import create_pet_slices, save_series
from tests.source_strings import generate_runtime_strings, parse_modules

PYTHON_ONLY_PARAMETERS = {"augment", "context", "initial_image", "optimizer", "randoms_fraction", "scale", "slices"}
"""The names that messages put in backticks and that no option sets."""
COMMAND_LINE_ONLY_PARAMETERS = {"verbose", "as_json", "batch", "estimate", "list_studies"}


def test_every_parameter_in_a_message_is_an_option_or_python_only():
    references = {
        (module_path, name)
        for module_path, module in parse_modules().items()
        for text in generate_runtime_strings(module)
        for name in re.findall(r"`(\w+)(?:=[^`]+)?`", text)
    }
    valid_names = collect_option_names(build_command_group(), None).keys() | PYTHON_ONLY_PARAMETERS
    unknown_references = sorted(f"{path}: {name}" for path, name in references if name not in valid_names)
    assert not unknown_references, "\n".join(unknown_references)
    assert {name for _, name in references} >= PYTHON_ONLY_PARAMETERS


def test_command_parameters_have_python_api_names():
    settings_names = {
        "simulate": {*Protocol.model_fields},
        "train": {*petlift.Recipe.model_fields, *petlift.CtRecipe.model_fields},
    }
    for command_name, command in build_command_group().commands.items():
        function_name = command_name.replace("-", "_")
        functions = [
            getattr(petlift, name) for name in (function_name, f"{function_name}_cohort") if name in dir(petlift)
        ]
        api_names = {name for function in functions for name in inspect.signature(function).parameters}
        api_names |= {field.name for field in fields(Facts) if "facts" in api_names}
        api_names |= settings_names.get(command_name, set())
        assert {parameter.name for parameter in command.params} - api_names <= COMMAND_LINE_ONLY_PARAMETERS, (
            command_name
        )


@pytest.mark.parametrize(
    ("command_name", "message", "expected_text"),
    [
        ("regions", "`atlases`", "--atlas"),
        ("evaluate", "`atlases`", "--atlases"),
        ("train", "`cohort`", "COHORT"),
        ("pseudo-ct", "`cohort`", "--cohort"),
        ("denoise", "`batch=False`", "--single"),
        ("denoise", '`unit="hu"`, `force=True`', "--input-units hu, --force"),
        ("denoise", "`mask`", "`mask`"),
    ],
)
def test_collect_option_names_prefers_invoked_command(command_name, message, expected_text):
    with use_option_names(collect_option_names(build_command_group(), command_name)):
        assert format_message(message) == expected_text


def test_negative_fwhm_error_names_parameter_in_python_and_option_on_command_line(petlift_command, tmp_path):
    with pytest.raises(ArgumentError, match="`fwhm_mm` must be greater than or equal to 0, got -1"):
        Protocol(fwhm_mm=-1)
    exit_code, text = petlift_command("simulate", "-o", tmp_path / "cohort", "--fwhm", -1)
    assert exit_code == 2
    assert "--fwhm must be greater than or equal to 0, got -1" in text


def test_missing_weight_names_parameter_in_python_and_option_on_command_line(petlift_command, tmp_path):
    directory = save_series(create_pet_slices(PatientWeight=None), tmp_path / "export")
    assert "Give --weight." in petlift_command("convert", directory, "-o", tmp_path / "a.nii", "--units", "suv")[1]
    assert "Give --weight." in json.loads(petlift_command("info", directory, "--json")[1])[0]["suv"]
    with pytest.raises(MetadataError, match="Give `weight_kg`"):
        petlift.convert(directory, units="suv")
