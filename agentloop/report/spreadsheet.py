"""Records as CSV. Text from a task or a log stays text in a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from agentloop.report.plain import one_line


def _cell(value: object) -> object:
    """A spreadsheet would run a text that begins like a formula."""
    return re.sub(r"^(?=[=+\-@])", "'", one_line(value, 1000)) if isinstance(value, str) else value


def as_csv(records: Sequence[Mapping[str, object]]) -> str:
    names = list(dict.fromkeys(name for record in records for name in record))
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        [names, *([_cell(record.get(name)) for name in names] for record in records)]
    )
    return text.getvalue()
