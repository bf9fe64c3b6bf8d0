"""Label images and label tables."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlift import PetliftError, Unit, Volume, read_image, regions
from petlift.io.label_names import find_label_table, load_names_for_label_image, read_label_names, write_label_names
from petlift.io.labels import read_labels

NAMES = {1: "Cerebellum grey", 2: "White matter", 17: "Area 4"}
FSL_XML = """<?xml version="1.0" encoding="ISO-8859-1"?>
<atlas version="1.0"><header><name>Atlas</name><type>{}</type></header>
<data><label index="0" x="1" y="2" z="3">Frontal Pole</label><label index="1">Précuneus</label></data></atlas>"""


def write_label_image(path, values, dtype):
    array = np.resize(np.array(values, float), (4, 5, 6))
    nib.Nifti1Image(array, np.eye(4), dtype=dtype).to_filename(path)
    return array


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([0, 7001, 7015, 8115], "int16"), ([0, 17, 53, 14_175], "uint16"), ([0, 1, 2, 37, 116], "uint8"), ([0, 3], "f4")],
)
def test_read_labels_restores_integers_stored_with_a_slope(tmp_path, values, dtype):
    expected = write_label_image(path := tmp_path / "labels.nii", values, dtype)
    for source in (path, read_image(path)):
        labels = read_labels(source)
        np.testing.assert_array_equal(labels.array, expected)
        assert (labels.array.dtype, labels.unit) == (np.int32, Unit.LABEL)


@given(st.lists(st.integers(1, 30_000), min_size=1, max_size=40))
def test_read_labels_restores_any_int16_labels(tmp_path_factory, values):
    expected = write_label_image(path := tmp_path_factory.mktemp("labels") / "a.nii", [0, *values], "int16")
    np.testing.assert_array_equal(read_labels(path).array, expected)


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        ([0, 0.5, 1], "f4", "interpolated"),
        ([0, 700.1, 7001], "f4", "interpolated"),
        ([0, 3500.5, 7001, 8115], "int16", "interpolated"),
        ([0, 17, 53, 2035], "uint8", "slope of 7.98"),
        ([-1, 2], "f4", "from -1 to 2"),
        ([0, np.inf], "f4", "to inf"),
        ([0, np.nan], "f4", "all 0"),
    ],
)
def test_read_labels_rejects_values_that_are_not_labels(tmp_path, values, dtype, message):
    write_label_image(tmp_path / "labels.nii", values, dtype)
    with pytest.raises(PetliftError, match=message):
        read_labels(tmp_path / "labels.nii")


@pytest.mark.parametrize(
    "text",
    [
        "1 Cerebellum grey\n2 White matter\n17 Area 4\n",
        "1\tCerebellum grey\t9\r\n\r\n2\tWhite matter\t8\r\n17\tArea 4\t7",
        '1;"Cerebellum grey"\n2;White matter\n17,0;Area 4',
        '1 "Cerebellum grey"\n2 "White matter"\n17 "Area 4"',
        '# ITK-SnAP\n  1  255 0 0  1 1 1  "Cerebellum grey"\n2\t0 9 0 0.5 1 0 "White matter"\n17 0 0 9 1 1 1 "Area 4"',
        "1 0.00000 0.93333 0 Cerebellum grey\n2 1.0 1.0 .5 White matter\n17 0 0 1 Area 4",
        "id,label,hemisphere,structure\n1,Cerebellum grey,L,a\n2,White matter,L,b\n17,Area 4,R,b",
        "Atlas\n\nLabel ID;Label Name\n1;Cerebellum grey\n2;White matter\n3;n/a\n17;Area 4\nVersion 2",
    ],
)
def test_read_label_names_keeps_whole_names_in_each_format(tmp_path, text):
    (tmp_path / "atlas.txt").write_text(text)
    assert read_label_names(tmp_path / "atlas.txt") == load_names_for_label_image(tmp_path / "atlas.nii.gz") == NAMES


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 Lesion 1\n2 Lesion 2", ["Lesion 1", "Lesion 2"]),
        ("1 Tumour 1\n2 Node 1", ["Tumour 1", "Node 1"]),
        ("1 Vermis_3 9110\n2 Vermis_6 9130\n3 Thalamus_L", ["Vermis_3", "Vermis_6", "Thalamus_L"]),
        ("#No. Label Name: R G B A\n14 3rd-Ventricle 204 182 142 0\n15 ctx_V1 1 2 3 0", ["3rd-Ventricle", "ctx_V1"]),
        ("1 Liver\n2 Lesion 1\n3 Node 2", ["Liver", "Lesion 1", "Node 2"]),
        ("1 Liver 255 0 0\n2 Left kidney 0 255 0", ["Liver", "Left kidney"]),
        ("1: Liver\n2 = Left kidney\n3. Spleen\n4\t\tAorta", ["Liver", "Left kidney", "Spleen", "Aorta"]),
        ("My regions\n1 Caudate, left", ["Caudate, left"]),
    ],
)
def test_read_label_names_separates_names_from_codes_and_colors(tmp_path, text, expected):
    (tmp_path / "names.txt").write_text(text)
    assert list(read_label_names(tmp_path / "names.txt").values()) == expected


@pytest.mark.parametrize(("atlas_type", "first_value"), [("Label", 0), ("Probabilistic", 1), ("Probabalistic", 1)])
def test_parse_fsl_xml_offsets_the_indices_of_a_probabilistic_atlas(tmp_path, atlas_type, first_value):
    (tmp_path / "atlas.xml").write_text(FSL_XML.format(atlas_type), encoding="latin-1")
    assert load_names_for_label_image(tmp_path / "atlas.nii.gz") == {
        first_value: "Frontal Pole",
        first_value + 1: "Précuneus",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 A 1 2 3 0\n2 B 1 2 3 0\n3 C 1 2", "Line 3 .* FreeSurfer"),
        ("1 A\nB\n3 C", "Line 2 "),
        ("1 0.5 0.7\n2 0.1 0.3", "Line 1 "),
        ("1 A\n1 B", "Line 2 .* label 1 again"),
        ("index,name\n1,A\n2.5,B", "Line 3 .* '2.5'"),
        ("index,label,name\n0,17,A\n1,53,B", "'index' and 'label'"),
    ],
)
def test_read_label_names_reports_the_invalid_line(tmp_path, text, message):
    (tmp_path / "names.txt").write_text(text)
    with pytest.raises(PetliftError, match=message):
        read_label_names(tmp_path / "names.txt")


@pytest.mark.parametrize(
    "content",
    [
        b"subject,group\n1,control\n2,patient",
        b"id,name,age\n1,Doe,50",
        b"1,0.5\n2,0.7",
        b"Drawn in May",
        bytes(range(256)),
        b"",
    ],
)
def test_find_label_table_skips_an_unrelated_file(tmp_path, content):
    (tmp_path / "aseg.csv").write_bytes(content)
    assert find_label_table(tmp_path / "aseg.nii") is None
    (tmp_path / "aseg.txt").write_text("1 Cortex")
    assert load_names_for_label_image(tmp_path / "aseg.nii") == {1: "Cortex"}


@pytest.mark.parametrize("has_names", [False, True])
def test_find_label_table_skips_a_result_table(tmp_path, has_names):
    array = write_label_image(labels := tmp_path / "aseg.nii", [1, 2], "f4")
    write_label_names(NAMES, names := tmp_path / "other.csv")
    regions(Volume(array, np.eye(4)), tmp_path / "aseg.csv", labels=labels, names=names if has_names else None)
    assert find_label_table(labels) is None


def test_read_label_names_reads_the_published_desikan_table(data):
    names = load_names_for_label_image(data / "atlas" / "desikan.nii.gz")
    assert (len(names), names[1]) == (83, "bankssts")


@pytest.mark.peer
@pytest.mark.parametrize(
    ("atlas", "index", "name"),
    [
        ("aal", 37, "Hippocampus_L"),
        ("AICHAmc", 1, "G_Frontal_Sup-1"),
        ("JHU-WhiteMatter-labels-2mm", 0, "Unclassified"),
    ],
)
def test_load_names_for_label_image_reads_the_tables_of_mricron(atlas, index, name):
    assert load_names_for_label_image(Path("/usr/share/mricron/templates") / f"{atlas}.nii.gz")[index] == name


def test_read_label_names_reads_spm_xml(tmp_path):
    (tmp_path / "a.xml").write_text(
        "<atlas><header><type>Label</type></header>"
        "<data><label><index>4</index><name>3rd Ventricle</name></label></data></atlas>"
    )
    assert read_label_names(tmp_path / "a.xml") == {4: "3rd Ventricle"}


@pytest.mark.parametrize(
    "text",
    [
        "37 Hippocampus_L 4101\r\n38 Hippocampus_R 4102\r\n\r\n",
        "# FreeSurfer\n 37  Hippocampus_L   220 216 20  0\n 38  Hippocampus_R  1 2 3 0",
        "name,index\nHippocampus_L,37.0\nHippocampus_R,38.0",
        '37,Hippocampus_L\n38,"Hippocampus_R"',
        "index\tname\tcolor\n37\tHippocampus_L\t#fff\n38\tHippocampus_R\t#000",
        'Regions\n\nLabel;Name\n37;"Hippocampus_L";\n;\n38,00; Hippocampus_R',
    ],
)
def test_read_label_names_reads_common_table_layouts(tmp_path, text):
    (tmp_path / "names").write_text(text)
    assert read_label_names(tmp_path / "names") == {37: "Hippocampus_L", 38: "Hippocampus_R"}
