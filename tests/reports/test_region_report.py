"""The report of `regions`."""

from dataclasses import replace

import numpy as np
import pytest

from petlift import ArgumentError, OutputError, regions
from petlift.io.label_names import write_label_names
from petlift.reports.region_outlines import create_outline_figure
from tests.reports.test_templates import MARKUP, ParsedPage, assert_markup_is_text
from tests.scenes import generate_axis_orientations
from tests.workflows.region_scenes import ACQUISITION, create_box_labels, create_box_scan

COLORS = {17: "#0000ff", 53: "#00ff00", 8: "#00ffff", 47: "#ff00ff"}


@pytest.mark.integration
@pytest.mark.parametrize("orientation_index", [0, 13, 46])
def test_outline_figure_shows_left_defect_beside_l_and_inside_left_outline(orientation_index):
    scan, labels = (
        list(generate_axis_orientations(volume))[orientation_index]
        for volume in (create_box_scan({17: 0}), create_box_labels())
    )
    assert labels.grid.to_mm(np.argwhere(scan.array == 0))[:, 0].max() < 0  # RAS x is negative on the left.
    checked_planes = set()
    for panel in create_outline_figure(scan, labels, COLORS).axes[:8]:
        pixels = panel.images[0].get_array()
        if not (pixels == 0).any():
            continue
        rows, columns = np.nonzero(pixels == 0)
        marker_positions = {text.get_text(): text.get_window_extent().x0 for text in panel.texts}
        defect_x = panel.transData.transform((columns.mean(), rows.mean()))[0]
        assert abs(defect_x - marker_positions["L"]) < abs(defect_x - marker_positions["R"])
        (outline,) = (line for line in panel.lines if line.get_color() == COLORS[17])
        points = outline.get_xydata()
        np.testing.assert_allclose(np.nanmin(points, axis=0), [columns.min() - 0.5, rows.min() - 0.5])
        np.testing.assert_allclose(np.nanmax(points, axis=0), [columns.max() + 0.5, rows.max() + 0.5])
        checked_planes.add(panel.get_title().split(",")[0])
    assert checked_planes == {"axial", "coronal"}


@pytest.mark.integration
def test_dynamic_report_has_curves_and_escapes_names(tmp_path):
    write_label_names({8: MARKUP, 17: "$\\frac{$ 海馬"}, tmp_path / "names.csv")
    acquisition = replace(ACQUISITION, injection_s=0, frame_starts_s=(0, 60), frame_durations_s=(60, 60))
    scan, options = create_box_scan(acquisition=acquisition, frame_gains=(1, 2)), {"realign": False, "report": True}
    options |= {"names": tmp_path / "names.csv", "suvr_region": [8], "window_s": (0, 120)}
    regions(scan, tmp_path / "table.csv", labels=create_box_labels(), **options)
    assert_markup_is_text(tmp_path / "table.html", 3)
    page = ParsedPage(tmp_path / "table.html")
    assert (len(page.urls), "9,000" in page.text_nodes, "Time-activity curves" in page.text_nodes) == (2, True, True)


@pytest.mark.integration
def test_regions_replaces_its_own_stale_report_only(tmp_path):
    table_path, report_path, labels = tmp_path / "table.csv", tmp_path / "table.html", create_box_labels()
    report_path.write_text("<title>Notes</title>")
    with pytest.raises(OutputError, match="exists"):
        regions(create_box_scan(), table_path, labels=labels, report=True)
    regions(create_box_scan(), table_path, labels=labels, overwrite=True)
    assert report_path.read_text() == "<title>Notes</title>"
    regions(create_box_scan(), table_path, labels=labels, report=True, overwrite=True)
    assert "not checked" not in report_path.read_text()
    regions(create_box_scan({17: 4321}), table_path, labels=labels, force=True, overwrite=True)
    page = ParsedPage(report_path)
    assert (len(page.urls), "4,321" in page.text_nodes, "not checked" in report_path.read_text()) == (1, True, True)


def test_regions_report_requires_output():
    with pytest.raises(ArgumentError, match="requires `output`"):
        regions(create_box_scan(), labels=create_box_labels(), report=True)
