"""The stored form of a model: a directory with safetensors weights and a JSON card."""

import hashlib
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from safetensors.torch import load, save
from torch import Tensor

from petlift import __version__
from petlift.core.limits import check_text_file_size
from petlift.core.settings import format_validation_error
from petlift.io.atomic import stage_files
from petlift.runtime.errors import FileReadError, TrainingError, check_format_version, wrap_read_errors

MODEL_FORMAT_VERSION = 1
CARD_FILE_NAME, WEIGHTS_FILE_NAME = "card.json", "weights.safetensors"


class ValidRange(BaseModel):
    """The voxel sizes that a model accepts.

    Attributes:
        voxel_mm: The minimum and maximum transaxial voxel size.
        slice_mm: The minimum and maximum axial voxel size.
    """

    voxel_mm: tuple[float, float]
    slice_mm: tuple[float, float]


class ModelCard(BaseModel):
    """The metadata of a trained model, as stored in `card.json`. It names no subject and no file.

    Attributes:
        format_version: The version of the model format.
        petlift_version: The release that trained the model.
        task: Whether the model is a denoiser or a pseudo-CT model.
        recipe: The name of the recipe.
        settings: All fields of the `Recipe` or `CtRecipe`.
        valid_range: The voxel sizes that the model accepts.
        training_data: A summary of the cohort: scan counts, origin, split criterion, and hashes of the scans.
        figures: The metrics on the validation scans.
        notes: Free text from the user, such as credit for the data.
        fine_tuned_from: The `weights_sha256` of the parent model, or None if trained from scratch.
        weights_sha256: The SHA-256 digest of `weights.safetensors`.
    """

    format_version: int = MODEL_FORMAT_VERSION
    petlift_version: str = __version__
    task: str
    recipe: str
    settings: dict[str, Any]
    valid_range: ValidRange
    training_data: dict[str, Any]
    figures: dict[str, Any]
    notes: str = ""
    fine_tuned_from: str | None = None
    weights_sha256: str = ""


def hash_source(source: str) -> str:
    """Return the hash by which a card identifies a simulated subject's source anatomy, or "" for no `source`."""
    return source and hashlib.sha256(source.casefold().encode()).hexdigest()[:16]


def save_model(directory: Path, card: ModelCard, weights: dict[str, Tensor]) -> None:
    """Write `weights` to `directory`, and then `card` with their checksum."""
    for name, tensor in weights.items():
        if not tensor.isfinite().all():
            raise TrainingError(f"The weight tensor '{name}' has non-finite values, so the model was not saved.")
    weights_content = save({name: tensor.cpu().contiguous() for name, tensor in weights.items()})
    card = card.model_copy(update={"weights_sha256": hashlib.sha256(weights_content).hexdigest()})
    card_content = card.model_dump_json(indent=2).encode() + b"\n"
    # The card is written last, because its presence marks the model as complete.
    for file_name, content in ((WEIGHTS_FILE_NAME, weights_content), (CARD_FILE_NAME, card_content)):
        with stage_files(directory) as staging_directory:
            (staging_directory / file_name).write_bytes(content)


def read_model(model: str | PathLike[str], bundled_models: Mapping[str, Path]) -> tuple[ModelCard, dict[str, Tensor]]:
    """Return the card and the weights of `model`: a key of `bundled_models`, a directory, or either of its files."""
    path = bundled_models.get(model, Path(model)) if isinstance(model, str) else Path(model)
    directory = path.parent if path.name in (CARD_FILE_NAME, WEIGHTS_FILE_NAME) else path
    card_path, weights_path = directory / CARD_FILE_NAME, directory / WEIGHTS_FILE_NAME
    if not (card_path.is_file() and weights_path.is_file()):
        raise FileReadError(
            f"{path} is not a model: expected a directory with {CARD_FILE_NAME} and {WEIGHTS_FILE_NAME}. If its "
            "training was interrupted, run the same `petlift train` again."
        )
    with wrap_read_errors(str(card_path)):
        card_fields = json.loads(check_text_file_size(card_path).read_bytes())
        check_format_version(card_fields["format_version"], MODEL_FORMAT_VERSION, directory)
    try:
        card = ModelCard.model_validate(card_fields)
    except ValidationError as error:
        raise FileReadError(f"{card_path} is not a valid model card. {format_validation_error(error)}.") from None
    weights_content = weights_path.read_bytes()
    if hashlib.sha256(weights_content).hexdigest() != card.weights_sha256:
        raise FileReadError(
            f"{weights_path} is damaged or belongs to another model: its SHA-256 digest differs from "
            f"weights_sha256 in {CARD_FILE_NAME}. Copy the whole model directory again."
        )
    with wrap_read_errors(str(weights_path)):
        return card, load(weights_content)
