"""The sidecar filter preserves every note that the source code can write, and drops other text."""

import ast
import re
from dataclasses import fields
from functools import cache

import pytest

from petlift import Facts
from petlift.io.note_vocabulary import NOTE_WORDS
from petlift.io.sidecar_filter import filter_rules, filter_unresolved_fields
from tests.source_strings import parse_modules

# For each function that stores text in `rules` or `doubts`, the index of that argument.
NOTE_ARGUMENT_INDICES = {
    "mark_unresolved": 1,
    "with_rule": 1,
    "with_derived_value": 2,
    "with_confirmed_value": 2,
    "DecayEvidence": 0,
}
NOTE_MAPPING_NAMES = {"notes", "rules", "doubts", "unresolved_fields"}
MODULES_WHOSE_ERRORS_BECOME_NOTES = {"core/injection.py", "core/quantities.py"}


def get_identifier(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def generate_note_expressions(module_path, scope):
    """Yield the expressions in `scope` whose values are stored as notes."""
    for node in ast.walk(scope):
        match node:
            case ast.Call(func=function, args=arguments) if get_identifier(function) in NOTE_ARGUMENT_INDICES:
                index = NOTE_ARGUMENT_INDICES[get_identifier(function)]
                yield from arguments[index : index + 1]
            case ast.Assign(targets=[ast.Subscript(value=mapping)]) if get_identifier(mapping) in NOTE_MAPPING_NAMES:
                yield node.value
            case ast.Assign(targets=[ast.Name(id=name)]) if name.endswith("_note"):
                yield node.value
            case ast.keyword(arg=name, value=ast.Call(args=[_, reason])) if name in NOTE_MAPPING_NAMES:
                yield reason  # The value of `dict.fromkeys`.
            case ast.Raise(exc=ast.Call(args=arguments)) if module_path in MODULES_WHOSE_ERRORS_BECOME_NOTES:
                yield from arguments


def generate_fragments(node, scopes, visited_names=frozenset()):
    """Yield the literal text that can occur in the value of `node`, following variables and calls by name."""
    match node:
        case ast.Constant(value=str(text)):
            yield text
            return
        case ast.JoinedStr() | ast.BinOp() | ast.BoolOp() | ast.Tuple():
            children = list(ast.iter_child_nodes(node))
        case ast.FormattedValue(value=child) | ast.GeneratorExp(elt=child) | ast.ListComp(elt=child):
            children = [child]
        case ast.IfExp():
            children = [node.body, node.orelse]
        case ast.Call(func=ast.Attribute(attr="join", value=separator)):
            children = [separator, *node.args]
        case ast.Call(func=function) if (name := get_identifier(function)) not in visited_names:
            for definition in find_functions(name):
                for statement in ast.walk(definition):
                    if isinstance(statement, ast.Return):
                        yield from generate_fragments(statement.value, [definition], visited_names | {name})
            return
        case ast.Name(id=name) if name not in visited_names:
            visited_names |= {name}
            children = [value for scope in scopes for value in find_assigned_values(scope, name)]
        case _:
            return
    for child in children:
        yield from generate_fragments(child, scopes, visited_names)


def find_functions(name):
    return [
        function for module in parse_modules().values() for function in list_functions(module) if function.name == name
    ]


@cache
def list_functions(module):
    return [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)]


def find_assigned_values(scope, name):
    for node in scope.body if isinstance(scope, ast.Module) else ast.walk(scope):
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                yield from (
                    value for target, value in zip(targets, values, strict=True) if get_identifier(target) == name
                )
            case ast.Assign(targets=[target]) | ast.AugAssign(target=target) if get_identifier(target) == name:
                yield node.value


@pytest.mark.integration
def test_note_vocabulary_contains_every_word_of_notes_in_source():
    note_words = {
        (module_path, word)
        for module_path, module in parse_modules().items()
        for function in list_functions(module)
        for expression in generate_note_expressions(module_path, function)
        for fragment in generate_fragments(expression, [function, module])
        for word in re.findall(r"[^\W\d_]+", fragment.lower())
    }
    # One word for each route by which the search reaches a note.
    assert {"carney", "philips", "placeholder", "randoms", "derived"} <= {word for _, word in note_words}
    unlisted_words = sorted(f"{path}: {word}" for path, word in note_words if word not in NOTE_WORDS)
    assert not unlisted_words, "\n".join(unlisted_words)


@pytest.mark.parametrize("name", [*(field.name for field in fields(Facts)), "calibration"])
def test_filters_preserve_parameter_names_in_backticks(name):
    notes = {"unit": f"the unit is unknown. Give `{name}`"}
    assert filter_rules(notes) == filter_unresolved_fields(notes) == notes


def test_filter_rules_preserves_note_of_earlier_release():
    notes = {"efficiency": "With no normalisation, every live pair of crystals is taken to be alike."}
    assert filter_rules(notes) == notes


def test_filters_drop_note_with_unlisted_word():
    notes = {"weight_kg": "the weight of `Smith` is missing"}
    assert filter_rules(notes) == {}
    assert "Smith" not in filter_unresolved_fields(notes)["weight_kg"]
