"""The `--verbose` option."""

from typing import Annotated

from typer import Context, Option


def _enable_logging(context: Context, is_requested: bool) -> None:
    # `meta` is shared with the subcommand's context, so the option takes effect once even if it is given twice.
    if is_requested and not context.meta.get(__name__):
        from petlift.cli.log_handler import log_to_standard_error  # Deferred, so that `--help` does not import logging.

        context.meta[__name__] = True
        context.find_root().with_resource(log_to_standard_error())


Verbose = Annotated[
    bool,
    Option("--verbose", "-v", callback=_enable_logging, expose_value=False, help="Log each step on standard error."),
]
