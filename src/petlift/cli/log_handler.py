"""Output of the library's log records on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from petlift import __version__
from petlift.runtime.messages import format_message

logger = logging.getLogger(__name__)


class _StandardErrorHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a progress bar redirects so that lines appear above it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(format_message(self.format(record)), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


@contextmanager
def log_to_standard_error() -> Iterator[None]:
    """Show the INFO records of the `petlift` logger. Other libraries' records can quote headers, so they stay off."""
    package_logger, handler = logging.getLogger("petlift"), _StandardErrorHandler()
    handler.setFormatter(logging.Formatter("%(relativeCreated)7.0f ms %(name)s: %(message)s"))
    previous_level = package_logger.level
    package_logger.setLevel(logging.INFO)
    package_logger.addHandler(handler)
    logger.info("petlift %s, Python %s", __version__, sys.version.split()[0])
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)
