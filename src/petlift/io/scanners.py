"""Loading of a scanner from a built-in name, a JSON file or an Interfile header."""

import json
import re
from pathlib import Path

from petlift.core.limits import check_text_file_size
from petlift.core.scanner import SCANNERS, Scanner
from petlift.runtime.errors import ArgumentError, FileReadError, wrap_read_errors


def load_scanner(scanner: Scanner | str | Path) -> Scanner:
    """Return the scanner that `scanner` specifies.

    Args:
        scanner: A `Scanner`, a key of `SCANNERS` (ignoring case and punctuation), the path of a JSON file with the
            fields of `Scanner`, or the path of the Interfile header of a sinogram.
    """
    if isinstance(scanner, Scanner):
        return scanner
    if builtin_scanner := SCANNERS.get(re.sub(r"\W|_", "", str(scanner).lower())):
        return builtin_scanner
    path = Path(scanner)
    if not path.is_file():
        raise ArgumentError(
            f"`scanner` must be one of {', '.join(SCANNERS)}, or an existing JSON file or Interfile header, got {path}."
        )
    if path.suffix.lower() == ".json":
        return _read_scanner_json(path)
    from petlift.io.interfile.sinograms import SinogramFile

    return SinogramFile.open(path).scanner


def _read_scanner_json(path: Path) -> Scanner:
    from pydantic import TypeAdapter, ValidationError

    from petlift.core.settings import format_validation_error

    with wrap_read_errors(str(path)):
        fields = dict(json.loads(check_text_file_size(path).read_bytes()))
    if unknown_fields := ", ".join(sorted(fields.keys() - Scanner.__dataclass_fields__.keys())):
        raise FileReadError(f"{path} has keys that are not fields of Scanner: {unknown_fields}. Check their spelling.")
    try:
        return TypeAdapter(Scanner).validate_python(fields)
    except ValidationError as error:
        raise FileReadError(f"{path} is not a valid scanner description. {format_validation_error(error)}.") from None
