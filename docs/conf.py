"""Sphinx configuration. `make docs` builds the site."""

import sys
from pathlib import Path

from pygments.lexers import TextLexer
from sphinx.highlighting import lexers

import petlift

sys.path.insert(0, str(Path(__file__).parent / "_sphinx"))

project = "petlift"
release = petlift.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "generated_pages"]

myst_heading_anchors = 3
highlight_language = "none"
# Pygments has no CSV lexer, and an unknown language is a warning.
lexers["csv"] = TextLexer()

# Docstrings mark code with single backticks.
default_role = "literal"
autoclass_content = "both"
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
napoleon_numpy_docstring = False
# A field list, because an attribute directive would duplicate the entry of a field that also has a docstring.
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"petlift {release}"
html_show_copyright = False
html_static_path = ["_sphinx/static"]
html_css_files = ["custom.css"]
