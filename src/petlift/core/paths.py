"""The type of a path argument."""

from os import PathLike

StrPath = str | PathLike[str]
