"""A task's text without its reference, or with another."""

import re

from agentloop.errors import InputError
from agentloop.problem.document import parse_document
from agentloop.problem.source import TaskSource

_KEY = r"""[ \t]*["']?reference["']?[ \t]*"""
_TABLE = re.compile(rf"(?ms)^[ \t]*\[{_KEY}\].*?(?=^[ \t]*\[|\Z)")
_ONE_LINE = re.compile(rf"(?m)^{_KEY}(?:\.|=[ \t]*\{{).*\n?")


def blinded(source: TaskSource) -> TaskSource:
    """Nothing of the reference is left, so it can reach no worker, designer or log."""
    whole = parse_document(source.file_name, source.text)
    if not whole.reference:
        return source
    text = _ONE_LINE.sub("", _TABLE.sub("", source.text))
    rest = parse_document(source.file_name, text)
    if rest != whole.model_copy(update={"reference": {}}):
        raise InputError(f"{source.file_name}: to run it blind, write its reference as a [reference] table.")
    files = {name: source.files[name] for name in rest.named_files()}
    return TaskSource(file_name=source.file_name, text=text, files=files)


def with_reference(source: TaskSource, file_name: str, table: str) -> TaskSource:
    """`table` is the text of a CSV file, and `file_name` what messages call it."""
    blind, name = blinded(source), re.sub(r"[^\w.-]", "_", file_name)
    text = f'{blind.text}\n[reference]\nfile = "{name}"\n'
    if name in blind.files:
        raise InputError(f"{source.file_name} already reads a file called {name}. Rename that file.")
    return TaskSource(file_name=source.file_name, text=text, files={**blind.files, name: table})
