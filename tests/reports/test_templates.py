"""The HTML templates: escaping of the user's text, and the absence of external resources."""

import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from jinja2 import UndefinedError

from petlift import Acquisition, load_ct_model, load_model
from petlift.core.provenance import DENOISED_KIND, Provenance, parse_provenance
from petlift.evaluation.case_metrics import CaseMetrics
from petlift.evaluation.study_results import CaseScore, Claim, StudyResult, evaluate_claim
from petlift.evaluation.summary import Evaluation
from petlift.reports.evaluation_report import write_evaluation_report
from petlift.reports.formatting import METRIC_FORMATS
from petlift.reports.rendering import write_html
from petlift.reports.scan_report import write_scan_report
from petlift.reports.study_report import TableSpec, write_study_report
from tests.scenes import add_noise, create_folded_sphere

MARKUP = "\"><script>x</script><a href='#'>&amp; {{ 7 * 7 }} Müller"
PROVENANCE = Provenance(kind=DENOISED_KIND, recipe="compact", weights_digest="0123456789ab", is_forced=True)


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tag_names, self.urls, self.text_nodes = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tag_names.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text_nodes.append(data)


def assert_markup_is_text(path, expected_count):
    """Assert that `MARKUP` is displayed verbatim `expected_count` times, and that the page is self-contained."""
    page = ParsedPage(path)
    assert sum(MARKUP in text for text in page.text_nodes) == expected_count
    assert not page.tag_names & {"script", "a", "link"}
    assert all(url.startswith("data:image/png;base64,") for url in page.urls)


@pytest.fixture(name="scan_report_path", scope="module")
def create_scan_report(tmp_path_factory):
    estimate = create_folded_sphere(shape=(16, 16, 16), voxel_mm=4)
    scan = replace(add_noise(estimate), acquisition=Acquisition(scanner_model=MARKUP, tracer=MARKUP))
    path = tmp_path_factory.mktemp("scan") / "report.html"
    write_scan_report(scan, estimate, path, provenance=PROVENANCE)
    return path


@pytest.mark.integration
def test_scan_report_escapes_header_text(scan_report_path):
    assert_markup_is_text(scan_report_path, 2)


@pytest.mark.integration
def test_scan_report_has_its_title_and_provenance_in_the_first_kilobyte(scan_report_path):
    """`denoise` reads only the start of a page to decide whether it may replace it."""
    file_start = scan_report_path.read_bytes()[:1024].decode()
    assert f"<title>{DENOISED_KIND}</title>" in file_start
    assert parse_provenance(file_start) == PROVENANCE


@pytest.mark.parametrize(
    ("load_bundled_model", "model_name", "metric_names", "expected_count"),
    [(load_model, "default", ("nmse", "false_lesions"), 3), (load_ct_model, "simulated", ("pet_error_percent",), 2)],
)
def test_evaluation_report_escapes_label_group_and_card_text(
    load_bundled_model, model_name, metric_names, expected_count, tmp_path
):
    methods = ("input", "model")
    metrics = CaseMetrics(
        scores={method: dict.fromkeys(metric_names, 0.1) for method in methods},
        regions_percent={method: {"whole brain": 1, MARKUP: 2} for method in methods},
        lesions_kept={method: {"10 mm, 2:1": 0.9} for method in methods},
        reference="the full-dose image",
        group=MARKUP,
        simulated=False,
    )
    evaluation = Evaluation.from_cases({1: metrics}, ["1"], metric_names[0], [])
    card = load_bundled_model(model_name).card.model_copy(update={"training_data": {"origin": MARKUP}})
    write_evaluation_report(evaluation, card, {}, tmp_path)
    assert_markup_is_text(tmp_path / "report.html", expected_count)


def test_study_report_escapes_group_and_settings_text(tmp_path):
    scores = [CaseScore(method, 1, MARKUP, 0, {"nmse": 0.1}) for method in ("input", "model")]
    verdicts = [evaluate_claim(Claim("The model beats its input", "model", "input", "nmse"), scores)]
    result = StudyResult(
        name="test", facts={"Scale": MARKUP, "Warning": MARKUP}, scores=scores, verdicts=verdicts, histories={}
    )
    table_spec = TableSpec("Errors", ["model"], {"nmse": METRIC_FORMATS["nmse"]})
    write_study_report(result, "Study", [table_spec], {MARKUP: b""}, "validation_nmse", tmp_path)
    assert_markup_is_text(tmp_path / "report.html", 3)


def test_write_html_rejects_a_missing_variable(tmp_path):
    with pytest.raises(UndefinedError, match="title"):
        write_html("study_report.html", tmp_path / "report.html")


@pytest.mark.integration
def test_importing_a_report_module_does_not_import_jinja2():
    script = "import sys, petlift.reports.scan_report; sys.exit('jinja2' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
