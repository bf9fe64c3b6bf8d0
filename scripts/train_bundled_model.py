"""Train a bundled model: `python -m scripts.train_bundled_model default|simulated DATA WORK_DIRECTORY`.

BrainWeb subjects 47 to 50, the built-in head and all real scans are reserved for testing.
Run it again to resume.
"""

import sys
from pathlib import Path

import numpy as np

import petlift
from benchmarks.real_head import evaluate_visible_human
from petlift.cli.progress import display_progress
from petlift.denoising.denoiser import BUNDLED_DENOISERS
from petlift.evaluation.case_metrics import MODEL_METHOD
from petlift.evaluation.summary import Evaluation
from petlift.pseudoct.model import BUNDLED_CT_MODELS
from petlift.training.model_file import CARD_FILE_NAME, read_model, save_model

BRAINWEB_SUBJECTS_BY_SPLIT = {"train": (4, 5, 6, 18, 20, 38, 41, 42, 43), "val": (44, 45, 46), "test": (47, 48, 49, 50)}
BRAINWEB_CREDIT = (
    "heads made from the BrainWeb anatomical models (McGill University; Aubert-Broche et al., IEEE TMI 25(11), 2006). "
    "Subjects 4, 5, 6, 18, 20, 38 and 41 to 43 were for training, and 44 to 46 for validation."
)

_PET_OPTIONS = {"lesions": 8, "tracers": ["fdg"] * 4 + ["amyloid", "striatal"], "randomise": True}
_MR_OPTIONS = {"lesions": 0, "protocol": petlift.Protocol(pet=False, mr="random")}
# Arguments of `simulate`. The suffix of a cohort's name selects its entry in BRAINWEB_SUBJECTS_BY_SPLIT.
COHORT_OPTIONS = {
    "pet-train": _PET_OPTIONS | {"subjects": 225, "phantoms": 55, "seed": 1},
    "pet-val": _PET_OPTIONS | {"subjects": 18, "phantoms": 6, "seed": 2},
    "pet-test": {"seed": 47},
    "mr-train": _MR_OPTIONS | {"subjects": 360, "seed": 11},
    "mr-val": _MR_OPTIONS | {"subjects": 12, "seed": 12},
    "mr-test": _MR_OPTIONS | {"subjects": 8, "seed": 13},
    "any-train": _MR_OPTIONS | {"subjects": 198, "any_build": True, "seed": 14},
    "any-val": _MR_OPTIONS | {"subjects": 12, "any_build": True, "seed": 15},
}
# A phase is (directory name, recipe, cohort prefix, settings), and fine-tunes the previous phase's model. The notes are
# stored in the model's card.
TRAINING_PLANS = {
    "default": {
        "phases": [
            ("blind", "compact", "pet", {"epochs": 8.5}),
            ("settled", "compact", "pet", {"epochs": 1, "learning_rate": 4e-4}),
        ],
        "notes": f"Trained on simulated scans alone, under randomised protocols: random phantoms, and "
        f"{BRAINWEB_CREDIT} No real pair of low-dose and full-dose scans has tested it. "
        "Known failures: lesions of 7 mm lose about a fifth "
        "of their contrast; at a quarter dose thin cortex comes out up to 2% low, and a scan can have a false spot "
        "where the full dose has none; well below a quarter dose it restores no contrast; on scans that are already "
        "filtered it gains little. It has never seen a body.",
    },
    "simulated": {
        "phases": [
            ("usual", "physics", "mr", {"width": 48, "context": 2, "batch": 8, "learning_rate": 3e-3, "steps": 18_000}),
            ("any", "physics", "any", {"batch": 8, "learning_rate": 2e-3, "steps": 7000}),
            ("settled-ct", "physics", "any", {"batch": 8, "learning_rate": 6e-4, "steps": 1500}),
        ],
        "notes": f"Trained on simulated T1 and CT alone, under randomised sequences: {BRAINWEB_CREDIT} "
        "No real cohort has tested it. "
        "The real Visible Human head has been scored five times: twice after each of the first two phases, "
        "and once with these weights. It was never trained on, but its large frontal sinus is why later phases have "
        "heads of any build, so its figures flatter the model. Known failures: on that head the bone around the "
        "cerebellum comes out too light, and the hypotheses spread less than the error. It has never seen a child, "
        "surgery, metal or a bone lesion.",
    },
}


def simulate_cohort(cohort_name, data_directory, work_directory, progress):
    """Simulate the cohort unless it exists, and return its directory."""
    cohort_directory = work_directory / cohort_name
    if not cohort_directory.exists():
        subject_numbers = BRAINWEB_SUBJECTS_BY_SPLIT[cohort_name.split("-")[1]]
        anatomy_paths = [
            data_directory / "brainweb" / f"subject{number:02d}_labels.nii.gz" for number in subject_numbers
        ]
        petlift.simulate(cohort_directory, anatomy=anatomy_paths, progress=progress, **COHORT_OPTIONS[cohort_name])
    return cohort_directory


def train_phases(phases, data_directory, work_directory, progress):
    """Run the phases that are incomplete, and return the directory of the last model."""
    model_directory = None
    for phase_name, recipe, cohort_prefix, settings in phases:
        if not (work_directory / phase_name / CARD_FILE_NAME).exists():
            training_cohort, validation_cohort = (
                simulate_cohort(f"{cohort_prefix}-{split}", data_directory, work_directory, progress)
                for split in ("train", "val")
            )
            petlift.train(
                recipe,
                training_cohort,
                work_directory / phase_name,
                settings=settings,
                validation=validation_cohort,
                from_model=model_directory,
                progress=progress,
            )
        model_directory = work_directory / phase_name
    return model_directory


def summarize_evaluation(evaluation: Evaluation):
    """Return the mean metrics of each method, and any lesion contrast recovery of the model, for the card."""
    summary = {
        method: {metric_name: round(statistics.mean, 5) for metric_name, statistics in scores.items()}
        for method, scores in evaluation.scores.items()
    }
    if recovery_by_type := evaluation.lesions_kept.get(MODEL_METHOD):
        summary["lesion_contrast_kept"] = {
            lesion_type: round(statistics.mean, 3) for lesion_type, statistics in recovery_by_type.items()
        }
    return summary


def summarize_visible_human(data_directory, model_directory):
    metrics, _, bone_dice = evaluate_visible_human(data_directory, model_directory)
    scores = metrics.scores[MODEL_METHOD] | {"bone_dice_on_its_own_grid": bone_dice}
    return {metric_name: np.round(value, 3).item() for metric_name, value in scores.items()}


def main(model_name, data_directory, work_directory):
    plan = TRAINING_PLANS[model_name]
    with display_progress() as progress:
        model_directory = train_phases(plan["phases"], data_directory, work_directory, progress)
        _, _, cohort_prefix, _ = plan["phases"][0]
        test_cohort = simulate_cohort(f"{cohort_prefix}-test", data_directory, work_directory, progress)
        report_directory = work_directory / f"{model_name}-report"
        evaluation = petlift.evaluate(model_directory, test_cohort, report_directory, overwrite=True, progress=progress)
    card, weights = read_model(model_directory, {})
    card_metrics = card.figures | {"simulated_test_heads": summarize_evaluation(evaluation)}
    if model_name == "simulated":
        card_metrics["real_visible_human"] = summarize_visible_human(data_directory, model_directory)
    card = card.model_copy(update={"figures": card_metrics, "notes": plan["notes"]})
    save_model((BUNDLED_DENOISERS | BUNDLED_CT_MODELS)[model_name], card, weights)


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
