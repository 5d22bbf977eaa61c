"""Reads a task, and the files that it names, from disk."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path, PureWindowsPath
from typing import TextIO

from agentloop.errors import InputError
from agentloop.problem import limits
from agentloop.problem.document import parse_document
from agentloop.problem.origin import Origin, did_you_mean
from agentloop.problem.source import TaskSource


def shipped_tasks() -> dict[str, Path]:
    folder = Path(str(resources.files("agentloop_tasks")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_task(task: str | Path) -> TaskSource:
    """Gather a task, given as a path or as the name of a shipped one, with every file that it names."""
    path = Path(task)
    if re.fullmatch(r"[\w-]{1,100}", str(task)) and not path.is_file():
        shipped = shipped_tasks()
        if str(task) not in shipped:
            advice = did_you_mean(str(task), shipped)
            raise InputError(f'"{task}" is neither a file nor a shipped task. {advice}')
        path = shipped[str(task)]
    text = _read(path, limits.TASK_BYTES)
    files = {}
    for written, key in parse_document(path.name, text).named_files().items():
        try:
            files[written] = _read(path.parent / PureWindowsPath(written).as_posix(), limits.FILE_BYTES)
        except InputError as error:
            raise Origin(path.name, key).error("cannot use the file", str(error)) from None
    return TaskSource(file_name=path.name, text=text, files=files)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def _read(path: Path, limit: int) -> str:
    with open_text(path) as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise InputError(f"{path}: larger than the limit of {limit:,} bytes.")
    return text
