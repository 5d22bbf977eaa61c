"""What passes between the executor and a worker process: frames of JSON, and frames of weights."""

from typing import Literal

from agentloop.events.jobs import Job, JobResult
from agentloop.problem.source import TaskSource
from agentloop.record import Record

HEADER = 8
"""Bytes, which give the length of the frame that follows."""


class Order(Record):
    """A frame of weights follows for each model."""

    source: TaskSource
    job: Job
    models: tuple[str, ...]


class Report(Record):
    """A frame of weights follows a result. It is empty if the job makes no model."""

    state: Literal["ready", "working", "done", "crashed"]
    fraction: float = 0
    result: JobResult | None = None
    error: str = ""


def frame(content: bytes | Record) -> bytes:
    body = content if isinstance(content, bytes) else content.model_dump_json().encode()
    return len(body).to_bytes(HEADER) + body
