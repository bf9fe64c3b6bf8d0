"""The base class of validated, immutable settings."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from petlift.runtime.errors import ArgumentError

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


def format_validation_error(error: ValidationError) -> str:
    """Return the failures on one line. The rejected values are omitted, because a file can contain any text."""
    return "; ".join(
        f"{'.'.join(map(str, details['loc']))}: {details['msg']}".removeprefix(": ") for details in error.errors()
    )


def _format_setting_error(details: "ErrorDetails") -> str:
    message = details["msg"].removeprefix("Value error, ")
    if not details["loc"]:
        return message
    field_name, *item_path = details["loc"]
    subject = f"`{field_name}`" + "".join(f"[{key}]" for key in item_path)
    if not message.startswith("Input should "):
        return f"{subject}: {message}"
    value = details["input"]
    value_suffix = f", got {value!r}" if isinstance(value, int | float | str) else ""
    return f"{subject} must {message.removeprefix('Input should ')}{value_suffix}"


class Settings(BaseModel):
    """Immutable settings that are validated on construction.

    Raises:
        ArgumentError: A setting is unknown, of the wrong type, or out of range.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **values: object) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            failures = "; ".join(map(_format_setting_error, error.errors()))
            raise ArgumentError(f"Invalid {type(self).__name__.lower()} setting: {failures}.") from None

    @property
    def explicit_fields(self) -> dict[str, Any]:
        """The settings that were passed to the constructor, by name."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def with_changes(self, **changes: object) -> Self:
        """Return a validated copy with some settings changed.

        Args:
            **changes: The new values, by setting name.
        """
        return type(self)(**{**self.explicit_fields, **changes})
