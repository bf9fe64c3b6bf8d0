import pytest

from petlift import segment
from tests.segmentation.scenes import create_head_pet


@pytest.fixture(name="pet", scope="package")
def create_pet(head):
    """Return an FDG image of the built-in head, on which the model was not trained."""
    return create_head_pet(head["labels"])


@pytest.fixture(name="segmentation", scope="package")
def segment_pet(pet):
    return segment(pet)
