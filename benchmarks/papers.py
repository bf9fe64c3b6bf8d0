"""A paper's study at its original cohort size, scaled for one core: `python -m benchmarks.papers NAME DATA WORK`."""

import sys
from pathlib import Path

import petlift
from benchmarks.timing import print_table

# Each value is the best of three or four on a simulated cohort of the built-in head, which no study tests on.
_TUNED_SETTINGS = {
    "cgan": {"learning_rate": 4e-3},
    "auto-context": {"learning_rate": 1.2e-2},
    "m-sr": {"width": 32, "stages": 1},
    "t-dl": {"width": 32},
}
STUDY_OPTIONS = {
    "wang2018": {"folds": 2, "narrow": 8, "budget_s": 100 * 60, "settings": _TUNED_SETTINGS},
    "klaeser2019": {"narrow": 2, "budget_s": 42 * 60},
}


def main(study_name, data_directory, work_directory):
    anatomy_paths = sorted(Path(data_directory).glob("brainweb/subject*_labels.nii.gz"))
    result = petlift.study(study_name, None, work_directory, anatomy=anatomy_paths, **STUDY_OPTIONS[study_name])
    rows = (
        (verdict.claim.text, f"{verdict.change:+.0%}", f"{verdict.p_value:.1g}", verdict.outcome)
        for verdict in result.verdicts
    )
    print_table(("Claim", "Change", "p", "Verdict"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
