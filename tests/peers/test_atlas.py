import pytest

from petlift.registration.label_fusion import fuse_atlases
from tests.registration.colin27 import HIPPOCAMPUS_LABELS, compute_dice_per_label, create_warped_subject, load_colin27

pytestmark = pytest.mark.peer


@pytest.mark.parametrize("template_name", ["ch2", "ch2bet"], ids=["with skull", "skull-stripped"])
def test_fuse_atlases_segments_hippocampi_of_warped_colin27(template_name):
    subject = create_warped_subject(load_colin27(), seed=7)
    actual_labels = fuse_atlases(subject.t1, [load_colin27(template_name)])
    assert min(compute_dice_per_label(actual_labels, subject.labels, HIPPOCAMPUS_LABELS)) >= 0.8
