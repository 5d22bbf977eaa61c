"""A task as text, complete enough to rebuild the problem on any machine."""

from pydantic import Field

from agentloop.record import Record


class TaskSource(Record):
    file_name: str
    text: str
    files: dict[str, str] = Field(default_factory=dict)
    """The text of each file that the task names (data, tables, reference), by the path as written."""
