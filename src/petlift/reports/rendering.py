"""Rendering of the HTML templates. Every value is escaped, so text from headers and label tables stays text."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING

from petlift import __version__

if TYPE_CHECKING:
    from jinja2 import Environment


@dataclass(frozen=True)
class Table:
    """Formatted cells for the `table` macro. The first cell of each row is its heading."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def render_png(plot: Callable[[IO[bytes]], None]) -> bytes:
    """Return the bytes that `plot` writes to a file."""
    buffer = io.BytesIO()
    plot(buffer)
    return buffer.getvalue()


def write_html(template_name: str, path: Path, **context: object) -> None:
    """Render a template with the variables in `context`. A variable that is missing raises an error."""
    path.write_text(_create_environment().get_template(template_name).render(context), encoding="utf-8")


@cache
def _create_environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("petlift.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["petlift_version"] = __version__
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment
