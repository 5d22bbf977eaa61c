"""One hash of what a run decided and found, whatever the order in which its results arrived."""

import hashlib

import orjson

from agentloop.events.entry import DECISION_TYPES, Entry


class Digest:
    """Decisions in their order, which timing cannot change, and then results in key order.

    It reads the stored text, so a later release that adds a field to an event finds the same digest.
    """

    def __init__(self) -> None:
        self._decisions = hashlib.sha256()
        self._results: dict[str, bytes] = {}

    def add(self, entry: Entry) -> None:
        if entry.type in DECISION_TYPES or entry.type == "settings_changed":
            self._decisions.update(entry.payload.encode())
        elif entry.type == "run_started":
            start = orjson.loads(entry.payload)
            task = start["source"]["text"], start["source"]["files"]
            self._decisions.update(orjson.dumps((task, start["settings"])))
        elif entry.type == "call_answered":
            reply = orjson.loads(entry.payload)["reply"]
            self._results[entry.key] = hashlib.sha256(orjson.dumps((reply["text"], reply["stop"]))).digest()
        elif entry.type == "job_finished":
            self._results[entry.key] = hashlib.sha256(entry.payload.encode()).digest()

    def hexdigest(self) -> str:
        whole = self._decisions.copy()
        for key in sorted(self._results):
            whole.update(key.encode() + self._results[key])
        return whole.hexdigest()
