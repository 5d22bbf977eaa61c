import math
import sqlite3
from contextlib import closing

import anyio
import pytest

from agentloop.errors import InputError
from agentloop.events import entry as entries
from agentloop.events.bus import Bus
from agentloop.events.entry import DamagedLogError, entry_after
from agentloop.events.folder import RunFolder
from agentloop.events.log import open_writer, read_entries
from agentloop.events.types import JobFinished, JobStarted, RunSuspended, WorkerLost
from tests.stand_ins import design, entries_of, events_of, start_event, trained, write_log


@pytest.fixture
def started(run):
    return write_log(run, [entry_after(None, start_event(), "user")])


def test_nan_and_infinity_survive_the_log(run):
    result, _ = trained(design(), math.inf, residual=math.nan, physics=-math.inf)
    write_log(run, [entry_after(None, JobFinished(key="k", result=result), "executor")])
    metrics = events_of(run)[0].result.metrics
    assert (metrics.mse, metrics.physics, metrics.terms["equation"]) == (math.inf, -math.inf, math.inf)
    assert math.isnan(metrics.residual)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE events SET key = 'x'",
        "DELETE FROM events",
        "INSERT OR REPLACE INTO events SELECT * FROM events",
    ],
)
def test_the_table_is_append_only(started, statement):
    with (
        closing(sqlite3.connect(RunFolder(started).log)) as log,
        pytest.raises(sqlite3.Error, match="append-only"),
    ):
        log.execute(statement)


def test_the_log_is_in_wal_mode_and_readable_in_plain_sql(started):
    with closing(sqlite3.connect(RunFolder(started).log)) as log:
        assert log.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        assert log.execute("SELECT json_extract(payload, '$.name') FROM events").fetchall() == [("rod",)]


async def test_a_second_writer_is_refused_while_readers_go_on(run):
    folder = RunFolder(run)
    async with open_writer(folder) as log:
        await log.append(start_event(), "user")
        assert folder.has_writer()
        assert len(entries_of(run)) == 1
        with pytest.raises(InputError, match="Another process is writing"):
            async with open_writer(folder):
                pass
    assert not folder.has_writer()


async def test_a_reader_that_stalls_does_not_stall_the_writer(run):
    async with open_writer(RunFolder(run)) as log:
        for _ in range(3):
            await log.append(RunSuspended(reason=""), "user")
        with closing(read_entries(RunFolder(run))) as stalled:
            next(stalled)
            await log.append(RunSuspended(reason=""), "user")
    assert len(entries_of(run)) == 4


def test_reading_leaves_no_file_behind(started):
    before = sorted(started.iterdir())
    entries_of(started)
    assert sorted(started.iterdir()) == before


def test_an_old_event_is_upcast_on_read_and_a_later_one_is_refused(monkeypatch):
    old = entry_after(None, RunSuspended(reason="x"), "user")._replace(payload='{"why": "cap"}')
    with pytest.raises(DamagedLogError, match="needs a later release"):
        old._replace(version=entries.FORMAT_VERSION + 1).event()
    monkeypatch.setitem(entries.UPCASTS, old.version, lambda fields: {"reason": fields["why"]})
    monkeypatch.setattr(entries, "FORMAT_VERSION", old.version + 1)
    assert old.event() == RunSuspended(reason="cap")


@pytest.mark.parametrize("content", [None, b"", b"not a database, and long enough to be taken for one" * 9])
def test_a_folder_that_holds_no_log_is_bad_input(tmp_path, content):
    if content is not None:
        RunFolder(tmp_path).log.write_bytes(content)
    with pytest.raises(InputError, match="run"):
        entries_of(tmp_path)


def test_a_model_is_named_by_its_content_and_by_nothing_else(tmp_path):
    folder, (result, weights) = RunFolder(tmp_path), trained(design(), 0.1)
    folder.save_model(weights)
    assert folder.load_model(result.model) == weights
    folder.model_path(result.model).write_bytes(weights + b" ")
    with pytest.raises(InputError, match="altered"):
        folder.load_model(result.model)
    with pytest.raises(InputError, match="not the hash of a model"):
        folder.load_model("../log")


async def test_the_bus_loses_nothing_and_delivers_only_the_kinds_asked_for():
    bus, started = Bus(), [JobStarted(key=str(index)) for index in range(2000)]
    with bus.subscribe(JobStarted) as first, bus.subscribe(WorkerLost, JobStarted) as second:
        for event in [lost := WorkerLost(key="k", reason=""), RunSuspended(reason=""), *started]:
            bus.publish(event)
        assert [first.receive_nowait() for _ in started] == started
        assert [second.receive_nowait() for _ in range(2001)] == [lost, *started]
        with pytest.raises(anyio.WouldBlock):
            first.receive_nowait()
    bus.publish(lost)
