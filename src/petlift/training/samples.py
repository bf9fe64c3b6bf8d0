"""The identity of the training data: leakage check, cohort digest, and the summary in the model card."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from petlift.runtime.errors import DataError
from petlift.training.model_file import ModelCard, hash_source


class TrainingSample(Protocol):
    """One preprocessed case of any task."""

    @property
    def is_simulated(self) -> bool: ...

    @property
    def fingerprint(self) -> str:
        """A digest of the target image's voxels."""


@dataclass(frozen=True)
class SampleSplit:
    """The preprocessed cases of a training."""

    training_samples: Sequence[TrainingSample]
    validation_samples: Sequence[TrainingSample]

    def check_disjoint(self) -> None:
        """Raise `DataError` if a scan is in both subsets."""
        training_fingerprints = {sample.fingerprint for sample in self.training_samples}
        if any(sample.fingerprint in training_fingerprints for sample in self.validation_samples):
            raise DataError(
                "One scan is listed under two subjects, one for training and one for validation. Give both rows the "
                "same subject."
            )

    def compute_digest(self) -> str:
        """Return a SHA-256 digest of the scans, their order and their split. Stored plans hold it."""
        subsets = (self.training_samples, self.validation_samples)
        text = " / ".join(" ".join(sample.fingerprint for sample in samples) for samples in subsets)
        return hashlib.sha256(text.encode()).hexdigest()

    def summarize_data(
        self, split_criterion: str, sources: Iterable[str], parent_card: ModelCard | None
    ) -> dict[str, object]:
        """Return the entries of `ModelCard.training_data` that all tasks share.

        `sources` are the source anatomies of the cases. A fine-tuned model inherits the hashes in `parent_card`,
        because it has been trained on those scans too.
        """
        parent_data = parent_card.training_data if parent_card else {}

        def merge_hashes(key: str, hashes: set[str]) -> str:
            return " ".join(sorted(hashes - {""} | set(parent_data.get(key, "").split())))

        samples = [*self.training_samples, *self.validation_samples]
        origins = {"simulated" if sample.is_simulated else "real" for sample in samples}
        return {
            "origin": " and ".join(sorted(origins, reverse=True)),
            "training_scans": len(self.training_samples),
            "validation_scans": len(self.validation_samples),
            "split_by": split_criterion,
            "fingerprints": merge_hashes("fingerprints", {sample.fingerprint for sample in samples}),
            "sources": merge_hashes("sources", set(map(hash_source, sources))),
        }
