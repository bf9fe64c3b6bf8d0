"""The `petlift` entry point. Each subcommand imports its workflow only when it runs."""

import atexit
import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated, NoReturn, cast

import typer
from typer.core import TyperGroup

from petlift import __version__
from petlift.cli.convert import run_convert
from petlift.cli.demo import run_demo
from petlift.cli.denoise import run_denoise
from petlift.cli.evaluate import run_evaluate
from petlift.cli.info import run_info
from petlift.cli.option_names import collect_option_names
from petlift.cli.parsers import expand_variadic_options
from petlift.cli.prepare import run_prepare
from petlift.cli.project import run_project
from petlift.cli.pseudo_ct import run_pseudo_ct
from petlift.cli.realign import run_realign
from petlift.cli.reconstruct import run_reconstruct
from petlift.cli.regions import run_regions
from petlift.cli.segment import run_segment
from petlift.cli.signals import exit_on_signals
from petlift.cli.simulate import run_simulate
from petlift.cli.study import run_study
from petlift.cli.train import run_train
from petlift.cli.verbosity import Verbose
from petlift.runtime.errors import OUT_OF_MEMORY_MESSAGE, PetliftError, is_out_of_memory
from petlift.runtime.messages import format_message, use_option_names

_COMMAND_FUNCTIONS: dict[str, Callable[..., None]] = {
    "demo": run_demo,
    "denoise": run_denoise,
    "pseudo-ct": run_pseudo_ct,
    "info": run_info,
    "convert": run_convert,
    "realign": run_realign,
    "segment": run_segment,
    "regions": run_regions,
    "prepare": run_prepare,
    "train": run_train,
    "evaluate": run_evaluate,
    "study": run_study,
    "simulate": run_simulate,
    "project": run_project,
    "reconstruct": run_reconstruct,
}
_VARIADIC_OPTIONS = ("--anatomy", "--from-pet", "--atlas")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"petlift {__version__}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Quantitative brain PET with less radiation. Research software, not a medical device."""


def build_command_group() -> TyperGroup:
    """Return the `petlift` command with all its subcommands."""
    # Typer's pretty tracebacks print local variables, which can contain a patient's name.
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_declare_global_options)
    for name, function in _COMMAND_FUNCTIONS.items():
        app.command(name)(function)
    group = cast(TyperGroup, typer.main.get_command(app))
    verbose_option = next(parameter for parameter in group.params if parameter.name == "verbose")
    for command in group.commands.values():
        command.params.append(verbose_option)
    return group


def main(arguments: list[str] | None = None) -> None:
    """Run the command line with `arguments`, by default `sys.argv[1:]`, and raise `SystemExit`."""
    _configure_process()
    arguments = sys.argv[1:] if arguments is None else arguments
    group = build_command_group()
    # No global option takes a value, so the first positional argument is the subcommand.
    command_name = next((argument for argument in arguments if not argument.startswith("-")), None)
    with use_option_names(collect_option_names(group, command_name)):
        try:
            with exit_on_signals():
                group(expand_variadic_options(arguments, _VARIADIC_OPTIONS), prog_name="petlift")
        except PetliftError as error:
            _exit_with_error(str(error))
        except OSError as error:
            _exit_with_error(f"{error}. Check the path, its permissions and the free space.")
        except (ImportError, MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            _exit_with_error(OUT_OF_MEMORY_MESSAGE)


def _configure_process() -> None:
    # The libraries allocate hundreds of thousands of objects that live until exit, so collections free little.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Any path must be printable, as on standard error.


def _exit_with_error(message: str) -> NoReturn:
    print(f"Error: {format_message(message)}", file=sys.stderr)
    sys.exit(2)
