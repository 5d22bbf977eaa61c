"""A task as text, complete enough to rebuild the problem on any machine."""

from agentloop.record import Record


class TaskSource(Record):
    file_name: str
    text: str
    files: dict[str, str] = {}
    """The text of each file that the task names (data, tables, reference), by the path as written."""
