"""The keys of a task file and their types. Numbers are kept as text, like every other expression."""

import re
import tomllib
from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Field, Tag, ValidationError

from agentloop.errors import InputError
from agentloop.problem import limits
from agentloop.problem.origin import Origin, did_you_mean, shortened
from agentloop.record import Record


def _number_as_text(value: object) -> object:
    return repr(value) if type(value) in (int, float) else value


def _one_as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Formula = Annotated[str, BeforeValidator(_number_as_text)]
Texts = Annotated[list[str], BeforeValidator(_one_as_list)]


class TableEntry(Record):
    table: str
    of: Texts = Field(min_length=1, max_length=limits.TABLE_ARGUMENTS)


class ShapeEntry(Record):
    polygon: list[tuple[Formula, Formula]] | None = Field(None, max_length=limits.POLYGON_VERTICES)
    center: list[Formula] | None = Field(None, min_length=1)
    radius: Formula | None = None


class UnknownEntry(Record):
    guess: Formula = "1"
    positive: bool = False
    of: Texts = Field(default_factory=list)


FunctionEntry = Annotated[
    Annotated[Formula, Tag("<formula>")] | Annotated[TableEntry, Tag("<table>")],
    Discriminator(lambda value: "<table>" if isinstance(value, dict) else "<formula>"),
]


class Document(Record):
    name: str | None = None
    description: str = ""
    fields: Texts = Field(min_length=1, max_length=limits.FIELDS)
    equations: Texts = Field(min_length=1)
    time: str | None = None
    periodic: Texts = Field(default_factory=list)
    region: str = "box"
    data: Texts = Field(default_factory=list)
    domain: dict[str, tuple[Formula, Formula]] = Field(min_length=1, max_length=limits.COORDINATES)
    constants: dict[str, Formula] = Field(default_factory=dict)
    functions: dict[str, FunctionEntry] = Field(default_factory=dict)
    shapes: dict[str, ShapeEntry] = Field(default_factory=dict)
    conditions: dict[str, Texts] = Field(default_factory=dict)
    unknowns: dict[str, UnknownEntry] = Field(default_factory=dict)
    reference: dict[str, Formula] = Field(default_factory=dict)

    def named_files(self) -> dict[str, str]:
        """Each path as written, with the key that names it."""
        files = {path: f"data[{index}]" for index, path in enumerate(self.data)}
        for name, entry in self.functions.items():
            if isinstance(entry, TableEntry):
                files[entry.table] = f"functions.{name}"
        if "file" in self.reference:
            files[self.reference["file"]] = "reference.file"
        return files


_EXAMPLES = {
    "fields": 'fields = ["u"]',
    "equations": 'equations = ["u_t = u_xx"]',
    "time": 'time = "t"',
    "periodic": 'periodic = ["x"]',
    "region": 'region = "box - hole"',
    "data": 'data = ["measured.csv"]',
    "domain": 'x = [0, "2*pi"], under [domain]',
    "constants": 'c = 2 or nu = "0.01/pi"',
    "functions": 'f = "sin(x)" or k = { table = "k.csv", of = ["T"] }',
    "shapes": "hole = { center = [0, 0], radius = 1 } or plate = { polygon = [[0, 0], [1, 0], [0, 1]] }",
    "conditions": '"x = 0" = "u = 0" or "t = 0" = ["u = 1", "u_t = 0"]',
    "unknowns": 'D = { guess = 1e-9, positive = true } or k = { of = ["x"], guess = 1 }',
    "reference": 'u = "sin(x)" or file = "solution.csv"',
}
_PLAINLY = {
    "missing": "missing",
    **dict.fromkeys(("model_type", "dict_type"), "it should be a table"),
    "list_type": "it should be a text in quotes, or a list",
    "tuple_type": "it should be a pair in square brackets",
    "string_type": "it should be one number, or one text in quotes",
}
_ENTRIES: dict[str, type[Record]] = {"functions": TableEntry, "shapes": ShapeEntry, "unknowns": UnknownEntry}


def parse_document(file_name: str, text: str) -> Document:
    if len(text) > limits.TASK_BYTES:
        raise InputError(f"{file_name}: a task file may hold at most {limits.TASK_BYTES:,} bytes.")
    try:
        tables = tomllib.loads(text)
    except ValueError as error:
        raise InputError(_explain_syntax(file_name, text, str(error))) from None
    except RecursionError:
        raise InputError(f"{file_name}: its lists or tables are nested too deeply.") from None
    _refuse_keys_below_tables(file_name, tables)
    try:
        return Document.model_validate(tables)
    except ValidationError as error:
        # A misspelt key also shows as a missing one; the misspelling is the more useful of the two.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise _explain_type(file_name, first["loc"], first["type"], first["msg"]) from None


def _explain_syntax(file_name: str, text: str, reason: str) -> str:
    message = f"{file_name}: not valid TOML: {reason}."
    if not (position := re.search(r"at line (\d+)", reason)):
        return message
    line = text.split("\n")[int(position[1]) - 1]
    unquoted = re.sub(r"\"[^\"]*\"|'[^']*'|#.*", "", line)
    if foreign := next((character for character in unquoted if not character.isascii()), None):
        advice = (
            f'TOML takes "{foreign}" (U+{ord(foreign):04X}) only inside straight quotes: '
            "quote the name or the value, or type it in plain letters."
        )
    elif "overwrite" in reason or "twice" in reason:
        advice = "Each key may stand once. Give several conditions on one place as a list."
    else:
        advice = 'Put expressions and places in straight quotes, as in L = "2*pi", and write 0.5 for a half.'
    return f"{message}\nThe line is: {shortened(line)}\n{advice}"


def _refuse_keys_below_tables(file_name: str, tables: dict[str, Any]) -> None:
    """TOML files a key under the last header above it, which is easy to overlook."""
    for header, table in tables.items():
        for key in ("fields", "equations", "periodic", "data", "region"):
            if isinstance(table, dict) and key in table and key not in tables:
                is_list = isinstance(table[key], list)
                if is_list or (key == "region" and "shapes" in tables):
                    raise Origin(file_name, f"{header}.{key}").error(
                        f'"{key}" stands under [{header}]', "Move it above the first [header] of the file."
                    )


def _explain_type(file_name: str, location: tuple[int | str, ...], kind: str, reason: str) -> InputError:
    steps = [step for step in location if step not in ("<formula>", "<table>")]
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)[1:]
    origin, section = Origin(file_name, key), str(steps[0])
    if kind == "extra_forbidden":
        known = _ENTRIES[section] if len(steps) > 1 else Document
        return origin.error("unknown key", did_you_mean(str(steps[-1]), known.model_fields))
    problem = _PLAINLY.get(kind, reason[0].lower() + reason[1:])
    return origin.error(problem, f"For example: {_EXAMPLES[section]}" if section in _EXAMPLES else "")
