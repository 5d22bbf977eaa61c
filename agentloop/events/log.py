"""The append-only SQLite log: one writer behind a lock file, and any number of readers."""

import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from typing import Any

import aiosqlite
import anyio
from filelock import FileLock, Timeout

from agentloop.errors import InputError
from agentloop.events.entry import Entry, entry_after
from agentloop.events.folder import RunFolder, StorageError
from agentloop.events.types import Event

_SETUP = """
PRAGMA trusted_schema = OFF;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
BEGIN;
CREATE TABLE IF NOT EXISTS events (
    seq INTEGER PRIMARY KEY, time REAL NOT NULL, version INTEGER NOT NULL, type TEXT NOT NULL,
    agent TEXT NOT NULL, key TEXT NOT NULL, payload TEXT NOT NULL, hash TEXT NOT NULL
) STRICT;
CREATE TRIGGER IF NOT EXISTS no_update BEFORE UPDATE ON events
    BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;
CREATE TRIGGER IF NOT EXISTS no_delete BEFORE DELETE ON events
    BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;
CREATE TRIGGER IF NOT EXISTS no_replace BEFORE INSERT ON events
    WHEN NEW.seq <= (SELECT max(seq) FROM events)
    BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;
COMMIT;
"""
_SELECT = f"SELECT {', '.join(Entry._fields)} FROM events"
_INSERT = f"INSERT INTO events VALUES ({', '.join('?' * len(Entry._fields))})"


class LogWriter:
    """Its callers take turns."""

    def __init__(self, connection: aiosqlite.Connection, last: Entry | None) -> None:
        self._connection = connection
        self.last = last

    async def append(self, event: Event, agent: str) -> None:
        await self.extend([entry_after(self.last, event, agent)])

    async def extend(self, entries: Sequence[Entry]) -> None:
        """Commit all of the entries, or none."""
        try:
            await self._connection.executemany(_INSERT, entries)
            await self._connection.commit()
        except sqlite3.OperationalError as error:
            await self._connection.rollback()
            raise StorageError(f"The log cannot be written: {error}.") from error
        self.last = entries[-1]


@asynccontextmanager
async def open_writer(folder: RunFolder) -> AsyncIterator[LogWriter]:
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        # A viewer holds the lock for an instant, to see whether the run is alive.
        lock = FileLock(folder.lock).acquire(timeout=0.5)
    except Timeout:
        raise InputError(f"Another process is writing {folder.path}. Wait for it, or stop it.") from None
    except OSError as error:
        raise InputError(f"{folder.path} cannot hold a run: {error.strerror}.") from error
    with lock:
        connection = await aiosqlite.connect(folder.log)
        try:
            try:
                await connection.executescript(_SETUP)
                rows = await connection.execute_fetchall(f"{_SELECT} ORDER BY seq DESC LIMIT 1")
            except sqlite3.OperationalError as error:
                raise StorageError(f"The log cannot be written: {error}.") from error
            except sqlite3.DatabaseError as error:
                raise InputError(f"{folder.log} is not the log of a run: {error}.") from error
            yield LogWriter(connection, next((Entry(*row) for row in rows), None))
        finally:
            with anyio.CancelScope(shield=True):
                await connection.close()


def read_entries(folder: RunFolder, after: int = 0) -> Iterator[Entry]:
    """Yield the committed entries beyond a position. The writer never waits for this."""
    yield from map(Entry._make, _rows(folder, f"{_SELECT} WHERE seq > ? ORDER BY seq", after))


def length(folder: RunFolder) -> int:
    ((last,),) = _rows(folder, "SELECT max(seq) FROM events")
    return int(last or 0)


def _rows(folder: RunFolder, query: str, *parameters: int) -> Iterator[Any]:
    if folder.path.is_file():
        raise InputError(f"{folder.path} is a file. Give the run's folder, which holds {folder.log.name}.")
    if not folder.log.is_file():
        raise InputError(f"{folder.path} holds no run: it has no {folder.log.name}.")
    # In WAL mode even a reader makes side files, and only one with write access removes them again.
    if folder.writable:
        access = "mode=rw"
    else:
        access = "mode=ro" if folder.log.with_suffix(".sqlite-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{folder.log.resolve().as_uri()}?{access}", uri=True)) as connection:
            connection.executescript("PRAGMA trusted_schema = OFF; PRAGMA query_only = ON;")
            yield from connection.execute(query, parameters)
    except sqlite3.DatabaseError as error:
        raise InputError(f"{folder.log} cannot be read as the log of a run: {error}.") from error
