"""Sphinx extension that appends the navigation, the API reference and the command reference to their Markdown pages.

The source files therefore contain no Sphinx directives, and remain readable without a build.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from enum import Enum
from importlib import import_module
from types import FunctionType
from typing import get_args

import typer
from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.typing import ExtensionMetadata

import petlift
from petlift.cli.main import build_command_group

SECTION_TITLES = {
    "workflows": "Workflows",
    "studies": "Workflows",
    "core": "Images, metadata and geometry",
    "io": "Reading and writing",
    "denoising": "Denoising",
    "pseudoct": "Pseudo-CT",
    "operators": "Operators",
    "reconstruction": "Reconstruction",
    "simulation": "Simulation",
    "metrics": "Metrics",
    "runtime": "Exceptions",
}
"""The title of each package's section, in display order. Any other package follows under its own name."""


def generate_navigation(index_markdown: str) -> str:
    """Return one hidden toctree for each section of the index page, with the pages in its table's first column."""
    toctrees = []
    for section in index_markdown.split("\n## ")[1:]:
        links = re.findall(r"(?m)^\| \[(.+?)\]\((.+?)\.md\)", section)
        entries = "\n".join(f"{title} <{document_name}>" for title, document_name in links)
        toctrees.append(f"```{{toctree}}\n:hidden:\n:caption: {section.splitlines()[0]}\n\n{entries}\n```")
    return "\n\n".join(toctrees)


def generate_api_reference() -> str:
    """Return the autodoc directives for `petlift.__all__`, grouped by package, and for the result classes."""
    directives_by_title: dict[str, list[str]] = {title: [] for title in SECTION_TITLES.values()}
    for name in petlift.__all__:
        package_name = petlift._MODULES[name].partition(".")[0]
        title = SECTION_TITLES.get(package_name, package_name.capitalize())
        directives_by_title.setdefault(title, []).append(format_public_directive(name))
    directives_by_title["Result classes"] = [
        format_class_directive(result_class, f"{result_class.__module__}.{result_class.__name__}")
        for result_class in find_result_classes()
    ]
    return "\n\n".join(
        f"## {title}\n\n```{{eval-rst}}\n" + "\n\n".join(directives) + "\n```"
        for title, directives in directives_by_title.items()
        if directives
    )


def format_public_directive(name: str) -> str:
    public_object = getattr(petlift, name)
    if inspect.isclass(public_object):
        return format_class_directive(public_object, f"petlift.{name}")
    if inspect.isroutine(public_object):
        return f".. autofunction:: petlift.{name}"
    # autodoc finds the docstring of a constant only in the module that defines it.
    docstring = read_constant_docstring(f"petlift.{petlift._MODULES[name]}", name)
    return f".. py:data:: petlift.{name}\n\n" + "\n".join(f"   {line}" for line in docstring)


def read_constant_docstring(module_name: str, name: str) -> list[str]:
    return ModuleAnalyzer.for_module(module_name).find_attr_docs().get(("", name), [])


def format_class_directive(documented_class: type, qualified_name: str) -> str:
    options = [":members:", ":special-members: __call__", ":exclude-members: model_config"]
    # The members of an unexported petlift base class have no other entry. The option lists the bases to exclude.
    excluded_base_names = [
        base_class.__name__
        for base_class in documented_class.__mro__[1:]
        if base_class.__name__ in petlift.__all__ or not base_class.__module__.startswith("petlift.")
    ]
    options.append(f":inherited-members: {', '.join(excluded_base_names)}")
    if issubclass(documented_class, Enum):
        options.append(":undoc-members:")
    if issubclass(documented_class, Exception):
        options.append(":show-inheritance:")
    directive_name = "autoexception" if issubclass(documented_class, Exception) else "autoclass"
    return "\n   ".join([f".. {directive_name}:: {qualified_name}", *options])


def find_result_classes() -> list[type]:
    """Return the unexported classes that public functions and methods return, and the classes of their fields."""
    public_objects = [getattr(petlift, name) for name in petlift.__all__]
    public_classes = set(filter(inspect.isclass, public_objects))
    methods = [
        member
        for public_class in public_classes
        for name, member in vars(public_class).items()
        if not name.startswith("_")
    ]
    result_classes = {
        result_class
        for function in filter(inspect.isfunction, public_objects + methods)
        for result_class in iterate_petlift_classes(resolve_return_annotation(function))
    }
    pending_classes = list(result_classes - public_classes)
    while pending_classes:
        field_classes = {
            field_class
            for annotation in inspect.get_annotations(pending_classes.pop()).values()
            for field_class in iterate_petlift_classes(annotation)
        }
        pending_classes += field_classes - result_classes - public_classes
        result_classes |= field_classes
    return sorted(result_classes - public_classes, key=lambda result_class: result_class.__name__)


def resolve_return_annotation(function: FunctionType) -> object:
    """Return the return annotation of `function`. A quoted name can be one that is imported under `TYPE_CHECKING`."""
    annotation = function.__annotations__.get("return")
    if not isinstance(annotation, str):
        return annotation
    module = import_module(function.__module__)
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.ImportFrom) and annotation in (alias.name for alias in node.names):
            return getattr(import_module(node.module), annotation)
    return getattr(module, annotation, None)


def iterate_petlift_classes(annotation: object) -> Iterator[type]:
    if inspect.isclass(annotation) and annotation.__module__.startswith("petlift."):
        yield annotation
    for type_argument in get_args(annotation):
        yield from iterate_petlift_classes(type_argument)


def generate_command_reference() -> str:
    """Return one section for the global options and one for each command of the Typer application."""
    command_group = build_command_group()
    root_context = typer.Context(command_group, info_name="petlift")
    contexts = [
        typer.Context(command, info_name=name, parent=root_context) for name, command in command_group.commands.items()
    ]
    return "\n\n".join(map(format_command_section, [root_context, *contexts]))


def format_command_section(context: typer.Context) -> str:
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    help_records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    table_rows = [
        "| `{}` | {} |".format(syntax.replace("|", r"\|"), escape_markdown(help_text))
        for syntax, help_text in help_records
    ]
    return "\n".join(
        [
            f"## {context.command_path}\n",
            f"```\n{usage}\n```\n",
            f"{escape_markdown(inspect.cleandoc(command.help or ''))}\n",
            "| Argument or option | Description |\n|---|---|",
            *table_rows,
        ]
    )


def escape_markdown(help_text: str) -> str:
    """Return `help_text` with its option names as code, and with Markdown syntax escaped outside code spans."""

    def escape_token(match: re.Match[str]) -> str:
        if match["code"]:
            return match[0]
        return f"`{match[0]}`" if match["option"] else f"\\{match[0]}"

    return re.sub(r"(?P<code>`[^`]+`)|(?P<option>(?<![\w-])--[a-z][\w-]*)|[*_<|\[]", escape_token, help_text)


def append_generated_content(_: Sphinx, document_name: str, source: list[str]) -> None:
    """Handle the `source-read` event, whose `source` holds the text of the page as its only element."""
    if document_name == "index":
        source[0] += "\n" + generate_navigation(source[0])
    elif document_name == "api":
        source[0] += "\n" + generate_api_reference()
    elif document_name == "commands":
        source[0] += "\n" + generate_command_reference()


def setup(app: Sphinx) -> ExtensionMetadata:
    """Register the extension. Sphinx requires this function name."""
    app.connect("source-read", append_generated_content)
    return {"parallel_read_safe": True}
