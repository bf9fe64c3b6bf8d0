"""Reading CSV manifests."""

import pytest

from petlift import PetliftError
from petlift.datasets.manifest import read_manifest

CANONICAL_MANIFEST = (
    "subject,low_dose,full_dose,split\n007,a/low.nii,a/full.nii,train\nB 2,b/low.nii,b/full.nii,validation\n"
)


def write_and_read_manifest(directory, text, encoding="utf-8"):
    (directory / "manifest.csv").write_bytes(text.encode(encoding))
    return [(case.subject, case.images, case.split) for case in read_manifest(directory)]


def test_read_manifest_resolves_relative_paths_and_keeps_ids_as_text(tmp_path):
    images = {"low_dose": tmp_path / "a/low.nii", "full_dose": tmp_path / "a/full.nii"}
    assert write_and_read_manifest(tmp_path, CANONICAL_MANIFEST)[0] == ("007", images, "train")


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL_MANIFEST.replace(",", ";"),
        CANONICAL_MANIFEST.replace(",", "\t"),
        CANONICAL_MANIFEST.replace(",", ", "),
        CANONICAL_MANIFEST.replace("\n", "\r\n"),
        CANONICAL_MANIFEST.replace("\n", "\r"),
        CANONICAL_MANIFEST.replace("\n", ",,\n,,,\n\n"),
        CANONICAL_MANIFEST.replace("/", "\\"),
        CANONICAL_MANIFEST.replace("subject,low_dose,full_dose", "Subject,Low dose,FULL-DOSE").replace(
            "validation", "Val"
        ),
        "\ufeff" + CANONICAL_MANIFEST,
        "Dose study, 2024\n\n" + CANONICAL_MANIFEST,
        "sep=;\n" + CANONICAL_MANIFEST.replace(",", ";"),
    ],
)
def test_read_manifest_accepts_spreadsheet_dialects(tmp_path, text):
    assert write_and_read_manifest(tmp_path, text) == write_and_read_manifest(tmp_path, CANONICAL_MANIFEST)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("subject,low_dose\n", "no subjects"),
        ("subject,low_dose,Low Dose\na,b,c\n", "column 'low_dose' 2 times"),
        (CANONICAL_MANIFEST + "Rossi, Maria,c.nii,d.nii,train\n", "Line 4 .* more cells"),
        (CANONICAL_MANIFEST + ",c.nii,d.nii\n", "Line 4 .* needs a subject"),
        (CANONICAL_MANIFEST + "Rossi,c.nii,d.nii,holdout\n", "Line 4 .* split"),
        ("subject,low_dose,manifest_version\nRossi,b,2\n", "Upgrade"),
    ],
)
def test_read_manifest_error_names_the_line_and_not_the_subject(tmp_path, text, message):
    with pytest.raises(PetliftError, match=message) as error:
        write_and_read_manifest(tmp_path, text)
    assert "Rossi" not in str(error.value)


def test_read_manifest_rejects_other_encodings(tmp_path):
    with pytest.raises(PetliftError, match="UTF-8"):
        write_and_read_manifest(tmp_path, CANONICAL_MANIFEST, "utf-16")


def test_read_manifest_merges_groups_that_differ_in_case(tmp_path):
    (tmp_path / "manifest.csv").write_text("subject,group,pet\na,MCI,a.nii\nb,normal,b.nii\nc,mci,c.nii\n")
    assert [case.group for case in read_manifest(tmp_path)] == ["MCI", "normal", "MCI"]
