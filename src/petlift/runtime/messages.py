"""Translation of the Python parameter names in a message to command-line options."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_OPTION_NAMES: ContextVar[Mapping[str, str]] = ContextVar("option_names")
_PARAMETER_REFERENCE = re.compile(r"`(\w+)(?:=([^`]+))?`")


@contextmanager
def use_option_names(option_names: Mapping[str, str]) -> Iterator[None]:
    """Make `format_message` use `option_names`, which maps a parameter name to its option."""
    token = _OPTION_NAMES.set(option_names)
    try:
        yield
    finally:
        _OPTION_NAMES.reset(token)


def format_message(message: str) -> str:
    """Return `message` in the terms of the interface in use. Call it where a message is printed or tabulated.

    A message refers to a parameter in backticks. Under `use_option_names`, `weight_kg` becomes --weight,
    `force=True` becomes --force, and `format="dicom"` becomes --format dicom.
    """
    option_names = _OPTION_NAMES.get({})

    def format_reference(match: re.Match[str]) -> str:
        parameter_name, value = match.groups()
        if (option := option_names.get(match[0].strip("`"))) is not None:
            return option
        if (option := option_names.get(parameter_name)) is None:
            return match[0]
        return option if value in (None, "True") else option + " " + value.strip('"')

    return _PARAMETER_REFERENCE.sub(format_reference, message)
