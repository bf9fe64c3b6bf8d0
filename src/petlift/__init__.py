"""Quantitative brain PET with less radiation. Each name loads its libraries on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.6.0"

_NAMES = {
    "core.acquisition": ["Acquisition"],
    "runtime.errors": [
        "AlignmentError",
        "ArgumentError",
        "DataError",
        "FileReadError",
        "MetadataError",
        "OutputError",
        "PetliftError",
        "ResourceError",
        "TrainingError",
    ],
    "core.facts": ["Facts"],
    "core.grid": ["Grid"],
    "core.position": ["Position"],
    "core.scanner": ["BIOGRAPH_MMR", "SCANNERS", "Scanner"],
    "core.sinogram": ["Sinogram"],
    "core.suv": ["to_bq_per_ml", "to_suv"],
    "core.hu_conversion": ["mu_map"],
    "core.units": ["Modality", "Unit"],
    "core.volume": ["Volume"],
    "io.images": ["read_image", "write_image"],
    "io.interfile.sinograms": ["SinogramFile", "write_sinogram"],
    "denoising.denoiser": ["Denoiser", "load_model"],
    "denoising.recipes": ["Recipe"],
    "metrics.image": ["bias", "nmse", "psnr_db", "ssim"],
    "operators.autograd": ["PetOperator"],
    "simulation.counts": ["draw_counts", "expected_counts"],
    "operators.linear": ["LinearOperator"],
    "operators.acquisition_model": ["AcquisitionModel"],
    "reconstruction.subsets": ["OrderedSubsets"],
    "reconstruction.objective": ["PoissonObjective"],
    "reconstruction.prior": ["Prior"],
    "reconstruction.algorithm": ["ReconstructionAlgorithm"],
    "reconstruction.expectation_maximization": ["ExpectationMaximization"],
    "reconstruction.osem": ["Osem"],
    "registration.motion": ["FrameMotion"],
    "operators.projector": ["Projector"],
    "pseudoct.model": ["CtModel", "load_ct_model"],
    "pseudoct.recipes": ["CtRecipe"],
    "simulation.protocol": ["Protocol"],
    "workflows.convert": ["convert"],
    "workflows.demo": ["demo"],
    "workflows.denoise": ["denoise", "denoise_cohort"],
    "workflows.evaluate": ["evaluate"],
    "workflows.info": ["info"],
    "workflows.prepare": ["prepare"],
    "workflows.project": ["project"],
    "workflows.pseudo_ct": ["pseudo_ct", "pseudo_ct_cohort"],
    "workflows.realign": ["Realignment", "realign"],
    "workflows.reconstruct": ["reconstruct"],
    "workflows.regions": ["regions"],
    "workflows.regions_cohort": ["regions_cohort"],
    "workflows.segment": ["Segmentation", "segment"],
    "workflows.simulate": ["simulate"],
    "studies.run": ["study"],
    "workflows.train": ["train"],
    "workflows.write_dicom": ["write_dicom"],
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}

if TYPE_CHECKING:
    from petlift.core.acquisition import Acquisition as Acquisition
    from petlift.core.facts import Facts as Facts
    from petlift.core.grid import Grid as Grid
    from petlift.core.hu_conversion import mu_map as mu_map
    from petlift.core.position import Position as Position
    from petlift.core.scanner import BIOGRAPH_MMR as BIOGRAPH_MMR
    from petlift.core.scanner import SCANNERS as SCANNERS
    from petlift.core.scanner import Scanner as Scanner
    from petlift.core.sinogram import Sinogram as Sinogram
    from petlift.core.suv import to_bq_per_ml as to_bq_per_ml
    from petlift.core.suv import to_suv as to_suv
    from petlift.core.units import Modality as Modality
    from petlift.core.units import Unit as Unit
    from petlift.core.volume import Volume as Volume
    from petlift.denoising.denoiser import Denoiser as Denoiser
    from petlift.denoising.denoiser import load_model as load_model
    from petlift.denoising.recipes import Recipe as Recipe
    from petlift.io.images import read_image as read_image
    from petlift.io.images import write_image as write_image
    from petlift.io.interfile.sinograms import SinogramFile as SinogramFile
    from petlift.io.interfile.sinograms import write_sinogram as write_sinogram
    from petlift.metrics.image import bias as bias
    from petlift.metrics.image import nmse as nmse
    from petlift.metrics.image import psnr_db as psnr_db
    from petlift.metrics.image import ssim as ssim
    from petlift.operators.acquisition_model import AcquisitionModel as AcquisitionModel
    from petlift.operators.autograd import PetOperator as PetOperator
    from petlift.operators.linear import LinearOperator as LinearOperator
    from petlift.operators.projector import Projector as Projector
    from petlift.pseudoct.model import CtModel as CtModel
    from petlift.pseudoct.model import load_ct_model as load_ct_model
    from petlift.pseudoct.recipes import CtRecipe as CtRecipe
    from petlift.reconstruction.algorithm import ReconstructionAlgorithm as ReconstructionAlgorithm
    from petlift.reconstruction.expectation_maximization import ExpectationMaximization as ExpectationMaximization
    from petlift.reconstruction.objective import PoissonObjective as PoissonObjective
    from petlift.reconstruction.osem import Osem as Osem
    from petlift.reconstruction.prior import Prior as Prior
    from petlift.reconstruction.subsets import OrderedSubsets as OrderedSubsets
    from petlift.registration.motion import FrameMotion as FrameMotion
    from petlift.runtime.errors import AlignmentError as AlignmentError
    from petlift.runtime.errors import ArgumentError as ArgumentError
    from petlift.runtime.errors import DataError as DataError
    from petlift.runtime.errors import FileReadError as FileReadError
    from petlift.runtime.errors import MetadataError as MetadataError
    from petlift.runtime.errors import OutputError as OutputError
    from petlift.runtime.errors import PetliftError as PetliftError
    from petlift.runtime.errors import ResourceError as ResourceError
    from petlift.runtime.errors import TrainingError as TrainingError
    from petlift.simulation.counts import draw_counts as draw_counts
    from petlift.simulation.counts import expected_counts as expected_counts
    from petlift.simulation.protocol import Protocol as Protocol
    from petlift.studies.run import study as study
    from petlift.workflows.convert import convert as convert
    from petlift.workflows.demo import demo as demo
    from petlift.workflows.denoise import denoise as denoise
    from petlift.workflows.denoise import denoise_cohort as denoise_cohort
    from petlift.workflows.evaluate import evaluate as evaluate
    from petlift.workflows.info import info as info
    from petlift.workflows.prepare import prepare as prepare
    from petlift.workflows.project import project as project
    from petlift.workflows.pseudo_ct import pseudo_ct as pseudo_ct
    from petlift.workflows.pseudo_ct import pseudo_ct_cohort as pseudo_ct_cohort
    from petlift.workflows.realign import Realignment as Realignment
    from petlift.workflows.realign import realign as realign
    from petlift.workflows.reconstruct import reconstruct as reconstruct
    from petlift.workflows.regions import regions as regions
    from petlift.workflows.regions_cohort import regions_cohort as regions_cohort
    from petlift.workflows.segment import Segmentation as Segmentation
    from petlift.workflows.segment import segment as segment
    from petlift.workflows.simulate import simulate as simulate
    from petlift.workflows.train import train as train
    from petlift.workflows.write_dicom import write_dicom as write_dicom
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'petlift' has no attribute '{name}'")
        return getattr(import_module(f"petlift.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
