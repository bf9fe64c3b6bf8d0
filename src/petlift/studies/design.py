"""The declarative description of a study: its cohort, experiments, tables, figures and claims."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch

from petlift.core.volume import Volume
from petlift.datasets.case import Case
from petlift.evaluation.study_results import Claim, StudyResult
from petlift.reports.study_report import TableSpec
from petlift.simulation.protocol import Protocol

ModelT = TypeVar("ModelT")
DisplayRange = tuple[float, float]


@dataclass(frozen=True)
class TrainingSpec:
    """One model to train.

    Attributes:
        name: The method's name in the report.
        recipe: The name of the recipe.
        settings: Overrides of the recipe's fields.
        group: If not empty, only the cases of this group are used for training.
        parent: If not empty, the model to fine-tune for a quarter of the recipe's length: a bundled model, or an
            earlier training of the same experiment.
        is_width_scaled: Whether `narrow` applies. petlift's own networks are already sized for a CPU.
    """

    name: str
    recipe: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    group: str = ""
    parent: str = ""
    is_width_scaled: bool = True


@dataclass(frozen=True)
class Experiment:
    """The unit of work in each fold.

    Attributes:
        name: Its subdirectories are named after it.
        trainings: The models to train, in order. If there are none, the experiment scores the baselines.
        test_group: If not empty, only the test cases of this group are scored.
    """

    name: str
    trainings: tuple[TrainingSpec, ...] = ()
    test_group: str = ""

    @classmethod
    def from_training(cls, training: TrainingSpec) -> "Experiment":
        return cls(training.name, (training,))


BASELINE_EXPERIMENT = Experiment("baselines")


@dataclass
class CaseResult:
    """The result of one experiment on one case.

    Attributes:
        metrics: The values by method, and then by metric name.
        images: The images for the report's figures, by caption. Captions are keys in `cell.json`.
    """

    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    images: dict[str, tuple[Volume, DisplayRange]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class StudyDesign(Generic[ModelT]):
    """A study whose trainings produce models of type `ModelT`.

    Attributes:
        title: The title of the report.
        simulation_options: The arguments of `simulate` for a cohort like the paper's. Empty if the study needs no
            cohort.
        protocol: The default protocol of everything that the study simulates.
        create_cases: Writes the study's cases into a directory, given the input cases and the protocol. The results
            replace the input cases, unless `simulation_options` is empty: then the input cases remain, for training.
        create_experiments: Returns the experiments for which the cases have the required images and groups.
        leave_one_out: Whether the default split is leave-one-out. Otherwise there is one fold, which tests the cases
            whose split is `test`, or else 20% of the cases.
        evaluate_case: Scores an experiment's models, given by name, on one case. With no models, it scores the
            baselines.
        convergence_metric: The column of `history.csv` by which convergence is assessed.
        tables: The report's tables of scores.
        figure_captions: For each figure title, the captions of its images in `CaseResult.images`.
        render_plots: Returns further figures as PNG, by title.
        claims: The hypotheses to test.
        baseline: The untrained method, and the error metric in which a method must not be worse than it for a claim
            about that method to be decided.
    """

    title: str
    simulation_options: Mapping[str, Any]
    protocol: Protocol
    create_cases: Callable[[Sequence[Case], Path, Protocol], Sequence[Case]] | None = None
    create_experiments: Callable[[Sequence[Case]], Sequence[Experiment]]
    leave_one_out: bool
    evaluate_case: Callable[[Case, Mapping[str, ModelT], torch.device], CaseResult]
    convergence_metric: str
    tables: Sequence[TableSpec]
    figure_captions: Mapping[str, Sequence[str]]
    render_plots: Callable[[StudyResult], dict[str, bytes]] | None = None
    claims: Sequence[Claim] = ()
    baseline: tuple[str, str] | None = None


AnyStudyDesign = StudyDesign[Any]
"""A design that is selected by name at run time. Its recipes determine the type of its models."""
