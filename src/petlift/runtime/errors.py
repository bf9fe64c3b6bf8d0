"""The exceptions that report a problem which the user can correct."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError

FORCE_HINT = "or pass `force=True` to skip this check"
"""The end of the message of a check that the user may override."""
OUT_OF_MEMORY_MESSAGE = "There is not enough memory. Crop the image, split its frames, or use a larger machine."
_ALLOCATION_FAILURE_SUBSTRINGS = (
    "allocate memory",
    "out of memory",
    "bad_alloc",
    "memoryerror",
    "memory allocation",
    "failed to map segment",
)
_SYSTEM_ERRNOS = (errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOENT, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT)
"""Failures of the operating system or the storage, which are independent of a file's content."""


class PetliftError(Exception):
    """Base class of all errors that the user can correct. The message names the cause and the correction."""


class ArgumentError(PetliftError):
    """An argument is missing, out of range, or incompatible with another argument."""


class FileReadError(PetliftError):
    """An input file is missing, unreadable, damaged, ambiguous, or of an unsupported format or format version."""


class MetadataError(PetliftError):
    """A unit, a time, a dose or another header field is missing, implausible, or contradicts another field."""


class DataError(PetliftError):
    """The content of an image, a sinogram or a cohort is unsuitable for the operation or for the model."""


class AlignmentError(DataError):
    """Two images are misaligned or do not overlap, or their registration failed."""


class OutputError(PetliftError):
    """An output exists, is locked, would replace an input, or belongs to a different run."""


class ResourceError(PetliftError):
    """An input exceeds a documented limit, or memory, a device, a scheduler or a library is unavailable."""


class TrainingError(PetliftError):
    """A training diverged or produced no usable model."""


def check_format_version(stored_version: int, supported_version: int, source: object) -> None:
    """Raise `FileReadError` if `source` has a format version above `supported_version`."""
    if stored_version > supported_version:
        raise FileReadError(
            f"{source} comes from a later petlift: its format version is {stored_version}, and this release reads "
            f"versions up to {supported_version}. Upgrade petlift."
        )


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether `error`, or an error that it wraps, is a failed allocation.

    PyTorch, ITK, HDF5 and the dynamic loader raise general exception types, so the message identifies the cause.
    """
    if error is None:
        return False
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, RuntimeError | OSError | ImportError) and is_allocation_failure_message(str(error)))
        or is_out_of_memory(error.__cause__ or error.__context__)
    )


def is_allocation_failure_message(text: str) -> bool:
    return any(substring in text.lower() for substring in _ALLOCATION_FAILURE_SUBSTRINGS)


@contextmanager
def wrap_read_errors(source_description: str) -> Iterator[None]:
    """Convert any exception of a parser to a `PetliftError` that names `source_description`.

    Parsers raise almost every built-in exception on a damaged file. Their messages can quote a header, and therefore
    identify a patient, so only the exception type is reported.
    """
    prefix = f"Cannot read {source_description}"
    try:
        yield
    except (PetliftError, PermissionError):
        raise
    except JSONDecodeError as error:
        raise FileReadError(f"{prefix}: line {error.lineno} is not valid JSON ({error.msg}). Correct it.") from None
    except Exception as error:
        if is_out_of_memory(error):
            raise ResourceError(f"{prefix}. {OUT_OF_MEMORY_MESSAGE}") from error
        if isinstance(error, OSError) and error.errno in _SYSTEM_ERRNOS:
            raise FileReadError(f"{prefix}: {os.strerror(error.errno or 0)}. Check its storage.") from error
        if isinstance(error, ImportError):
            raise ResourceError(f"{prefix}: a library failed to load ({error}). Reinstall it.") from error
        raise FileReadError(
            f"{prefix}: it is truncated, damaged or of another format ({type(error).__name__}). "
            "Copy or export it again."
        ) from error
