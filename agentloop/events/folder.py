"""A run's folder: its log, its writer's lock, and its models."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from agentloop.errors import InputError


class StorageError(Exception):
    """The run's folder cannot be written, as on a full disk. What was committed is safe."""


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def log(self) -> Path:
        return self.path / "log.sqlite"

    @property
    def lock(self) -> Path:
        return self.path / "writer.lock"

    @property
    def writable(self) -> bool:
        return os.access(self.path, os.W_OK)

    def has_writer(self) -> bool:
        if not self.lock.exists() or self.lock.is_symlink() or not os.access(self.lock, os.W_OK):
            return False
        try:
            # The short wait outlasts another viewer's look at the lock.
            with FileLock(self.lock, timeout=0.05, poll_interval=0.01):
                return False
        except Timeout:
            return True

    def model_path(self, model: str) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", model):
            raise InputError(f"{self.log}: {model!r} is not the hash of a model.")
        return self.path / "models" / f"{model}.safetensors"

    def save_model(self, weights: bytes) -> None:
        """Write atomically and durably, so that the log never names a model that a crash can lose."""
        path = self.model_path(hashlib.sha256(weights).hexdigest())
        partial = path.with_suffix(f".{os.urandom(4).hex()}.partial")
        try:
            path.parent.mkdir(exist_ok=True)
            with partial.open("xb") as file:
                file.write(weights)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
            if os.name == "posix":
                directory = os.open(path.parent, os.O_RDONLY)
                os.fsync(directory)
                os.close(directory)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            raise StorageError(f"A model cannot be written: {error.strerror}.") from error

    def load_model(self, model: str) -> bytes:
        path = self.model_path(model)
        if not path.is_file():
            raise InputError(f"{path} is missing. Copy a run's folder whole, with its models.")
        weights = path.read_bytes()
        if hashlib.sha256(weights).hexdigest() != model:
            raise InputError(f"{path} was altered: its content does not have the hash in its name.")
        return weights
