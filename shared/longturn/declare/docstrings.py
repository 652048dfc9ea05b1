"""Splits a docstring into a tool's description and those of its parameters."""

import re

import docstring_parser

# The parser drops prose that follows a section, so the description is cut from the original.
_PARAMETER_SECTIONS = re.compile(
    r"""
      ^(?:Args|Arguments|Parameters|Params):[ ]*(?:\n+[ ]+.*)+\n?   # Google
    | ^Parameters[ ]*\n-+\n(?s:.*?)(?=^\w[\w ]*\n-+$|\Z)            # NumPy
    | ^[:@](?:param|type)[ ].*(?:\n[ ]+.*)*\n?                      # Sphinx and Epydoc
    """,
    re.MULTILINE | re.VERBOSE,
)


def split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    try:
        parameters = docstring_parser.parse(docstring).params
    except (docstring_parser.ParseError, IndexError, ValueError):
        parameters = []
    described = {each.arg_name: each.description for each in parameters if each.description}
    if described:
        docstring = re.sub(r"\n{3,}", "\n\n", _PARAMETER_SECTIONS.sub("", docstring))
    return docstring.strip(), described
