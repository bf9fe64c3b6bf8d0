"""Static extraction of string literals from the package's source, for tests of its messages."""

import ast
from functools import cache
from pathlib import Path

import petlift

PACKAGE_DIRECTORY = Path(petlift.__file__).parent


@cache
def parse_modules():
    """Return the syntax tree of each module, by its path within the package."""
    return {
        path.relative_to(PACKAGE_DIRECTORY).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
        for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    }


def generate_runtime_strings(node):
    """Yield the string literals under `node`, except docstrings. In an f-string, `{}` replaces each field."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in children)
        children = [part.value for part in children if isinstance(part, ast.FormattedValue)]
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for child in children:
        yield from generate_runtime_strings(child)
