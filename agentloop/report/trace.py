"""The structured trace: a line for each event, for a person or for `jq`."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any, TextIO

import orjson
import structlog
from rich.console import Console
from rich.text import Text

from agentloop.events import types as events
from agentloop.events.entry import Entry
from agentloop.events.jobs import Estimated, JobFailed, JobResult, Trained
from agentloop.report.plain import hanging, number, one_line, plain_json
from agentloop.report.result import STOP_REASONS
from agentloop.spec.identity import describe, describe_changes

_STYLES: dict[type, str] = {
    **dict.fromkeys(
        (events.RunStarted, events.GenerationStarted, events.SearchStopped, events.RunFinished), "bold"
    ),
    **dict.fromkeys((events.CallRequested, events.CallSent, events.JobRequested, events.JobStarted), "dim"),
    events.JobFinished: "green",
    events.DirectiveSet: "cyan",
    events.ReplyRejected: "yellow",
}


def _json(record: Any, **_: Any) -> str:
    return plain_json(orjson.dumps(record).decode())


def _terminal(stream: TextIO) -> Console | None:
    console = Console(file=stream, force_jupyter=False, highlight=False)
    return console if stream.isatty() and console.is_interactive else None


def is_setback(event: events.Event) -> bool:
    if isinstance(event, events.JobFinished):
        return isinstance(event.result, JobFailed)
    return isinstance(event, events.CallFailed | events.WorkerLost)


def _style(event: events.Event) -> str:
    if is_setback(event) or isinstance(event, events.RunFailed | events.RunSuspended):
        return "red"
    return _STYLES.get(type(event), "")


class Trace:
    def __init__(self, stream: TextIO, *, as_json: bool = False) -> None:
        self._as_json = as_json
        self.console = None if as_json else _terminal(stream)
        """Only where a person reads along."""
        renderer = (
            structlog.processors.JSONRenderer(serializer=_json)
            if as_json
            else structlog.dev.ConsoleRenderer(colors=False)
        )
        self._logger = structlog.wrap_logger(
            structlog.WriteLogger(stream), processors=[renderer], wrapper_class=structlog.BoundLogger
        )

    def write(self, entry: Entry) -> None:
        if self._as_json:
            time = datetime.fromtimestamp(entry.time, UTC).isoformat()
            envelope = {"seq": entry.seq, "time": time, "agent": entry.agent, "event": entry.type}
            self._logger.info(**(orjson.loads(entry.payload) | envelope))
        else:
            event, heading = (
                entry.event(),
                f"{entry.seq:>4} {one_line(entry.agent):<11} {one_line(entry.type):<18} ",
            )
            self.say(entry, narrate(event), heading, _style(event))

    def say(self, entry: Entry, line: str, heading: str = "", style: str = "") -> None:
        time = f"{datetime.fromtimestamp(entry.time):%H:%M:%S}"
        if self.console:
            head = f"{time} {heading}"
            rest = hanging(head, line, self.console.width)[len(head) :]
            self.console.print(Text.assemble((head, "dim"), (rest, style)), soft_wrap=True)
        else:
            self._logger.info(heading + line, timestamp=time)


def narrate(event: events.Event) -> str:
    key = getattr(event, "key", "")
    return one_line(f"{key} {_words(event)}", 1000)


def _slots(slots: tuple[events.Slot, ...]) -> str:
    return ", ".join(f"{agent} x{count}" for agent, count in Counter(slot.agent for slot in slots).items())


def _result(result: JobResult) -> str:
    if isinstance(result, Trained):
        metrics = result.metrics
        error = "" if metrics.relative_l2 is None else f"error {number(metrics.relative_l2)}, "
        return f"{error}physics {number(metrics.physics)}, steps {metrics.steps}: {describe(result.spec)}"
    if isinstance(result, Estimated):
        return f"estimated error {number(result.error_estimate)}, {result.verdict}"
    return f"failed: {result.reason}"


def _words(event: events.Event) -> str:
    match event:
        case events.RunStarted():
            return f"{event.name}, seed {event.settings.seed}"
        case events.SettingsChanged():
            return event.settings.model_dump_json(exclude_defaults=True)
        case events.RunOpened():
            designers = sorted({str(chosen.get("llm")) for chosen in event.operations.designers.values()})
            return f"{', '.join(designers)} on {event.operations.device}, policy {event.policy}"
        case events.GenerationStarted():
            return f"generation {event.generation}: {_slots(event.slots) or 'given designs'}"
        case events.PoolRefilled():
            return f"generation {event.generation} needs more designs: {_slots(event.slots)}"
        case events.CallRequested():
            return f"from {' and '.join(event.slot.parents)}" if event.slot.parents else ""
        case events.CallSent():
            return f"to {event.designer}"
        case events.CallAnswered():
            usage = event.reply.usage
            cost = f", ${usage.cost:.4f}" if usage.cost else ""
            tokens = (
                f", {usage.input_tokens} tokens in, {usage.output_tokens} out" if usage.input_tokens else ""
            )
            return f"{event.reply.stop}, by {event.reply.model}{tokens}{cost}"
        case events.DesignAccepted():
            return f"{event.fingerprint}: {describe_changes(event.changes) or describe(event.proposal.spec)}"
        case events.DesignsSelected():
            return ", ".join(f"{pick.fingerprint} (q {pick.q:.2f})" for pick in event.picks)
        case events.JobRequested():
            return f"of {event.fingerprint}"
        case events.JobStarted():
            return ""
        case events.JobFinished():
            return _result(event.result)
        case events.GenerationClosed() | events.SurvivorsRanked():
            return f"{len(event.survivors)} survive, led by {event.survivors[0]}"
        case events.DirectiveSet():
            return event.directive
        case events.SearchStopped():
            return f"the search stops {STOP_REASONS[event.reason]}"
        case events.RunFinished():
            return f"the final model is {event.polish or 'the winner'}, judged by {event.estimate}"
        case events.ReplyRejected():
            return f"rejected: {event.reason}"
        case events.CallFailed() | events.WorkerLost():
            return f"failed: {event.reason}"
        case _:
            return event.reason
