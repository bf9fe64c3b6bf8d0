"""The mapping from Python parameter names to the command-line options that set them."""

from typer.core import TyperGroup


def collect_option_names(group: TyperGroup, command_name: str | None) -> dict[str, str]:
    """Return the option for each parameter of the subcommands of `group`, in the form that `use_option_names` takes.

    Each Typer function names its parameters as the Python API does. If several subcommands have a parameter of the
    same name, that of `command_name` takes precedence. A positional argument maps to its name in capitals, and
    `name=False` maps to the negative spelling of a flag that has one.
    """
    option_names: dict[str, str] = {}
    for command in sorted(group.commands.values(), key=lambda command: command.name != command_name):
        for parameter in command.params:
            name = str(parameter.name)
            is_option = parameter.param_type_name == "option"
            option_names.setdefault(name, parameter.opts[0] if is_option else name.upper())
            if parameter.secondary_opts:
                option_names.setdefault(f"{name}=False", parameter.secondary_opts[0])
    return option_names
