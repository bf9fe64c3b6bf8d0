"""Which files an image consists of."""

import nibabel as nib
import numpy as np
import pytest

from petlift.io.formats import is_data_file
from petlift.io.image_files import list_image_files


def list_file_names(path):
    return {file.name for file in list_image_files(path)}


def test_list_image_files_includes_an_absent_sidecar(tmp_path):
    assert list_file_names(tmp_path / "pet.nii.gz") == {"pet.nii.gz", "pet.json"}
    assert list_image_files(tmp_path) == [tmp_path]


@pytest.mark.parametrize("name", ["pet.hdr", "pet.img"])
def test_list_image_files_includes_both_files_of_a_pair(tmp_path, name):
    nib.Nifti1Pair(np.ones((2, 2, 2), "f4"), np.eye(4)).to_filename(tmp_path / "pet.img")
    assert list_file_names(tmp_path / name) == {"pet.hdr", "pet.img", "pet.json"}
    assert is_data_file(tmp_path / name) == (name == "pet.img")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.mhd", "NDims = 3\r\nElementDataFile = my data.raw\r\n", {"my data.raw"}),
        ("a.mha", "NDims = 3\nElementDataFile = LOCAL\n", set()),
        ("a.mhd", "ElementDataFile = LIST\ns1.raw\ns2.raw\n", {"s1.raw", "s2.raw"}),
        ("a.mhd", "ElementDataFile = s%02d.raw 1 3 2\n", {"s01.raw", "s03.raw"}),
        ("a.nhdr", "NRRD0004\ndata file: b.raw.gz\n", {"b.raw.gz"}),
        ("a.nrrd", "NRRD0004\ntype: uchar\n\ndata file: voxels", set()),
        ("a.hv", "!INTERFILE :=\nname of data file := b.v\n", {"b.v"}),
        ("a.v.hdr", "!INTERFILE:=\n!name of data file:=a.v\n", {"a.v"}),
        ("a.hs", "!INTERFILE :=\nname of data file := a.s\n", {"a.s"}),
    ],
)
def test_list_image_files_includes_the_data_files_that_a_header_names(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    for data_name in expected:
        (tmp_path / data_name).touch()
    assert list_file_names(tmp_path / name) == {name, *expected}
