"""What a viewer knows of a run under way: its state, its jobs at work, its records, and the time left."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from agentloop.events import types as events
from agentloop.events.entry import Entry
from agentloop.events.jobs import EstimateJob, Job, JobFailed, JobResult, Trained, TrainJob
from agentloop.evolution import policy
from agentloop.evolution.fold import Fold
from agentloop.evolution.ranking import score
from agentloop.evolution.state import State
from agentloop.report.summary import leaders

Fractions = Mapping[str, float]
"""How far each running job has come, from 0 to 1, by its key."""
_ENOUGH_TO_JUDGE = 0.02
"""The share of the work after which its pace is worth extrapolating."""


def _work(job: Job) -> float:
    return 0 if isinstance(job, EstimateJob) else job.budget.work


def _work_ahead(state: State) -> float:
    """Of the jobs without a result, and of those to come if the search does not stop early."""
    settings, generation = state.settings, state.generation
    work = sum(_work(request.job) for request, result in state.jobs.values() if result is None)
    if not state.stopped:
        trainings = settings.trainings * (settings.generations - generation.number - 1)
        if not generation.closed:
            begun = sum(
                key in state.jobs and not isinstance(got, JobFailed) for key, _, got in state.picked()
            )
            trainings += settings.trainings - begun
        work += trainings * policy.training_budget(settings).work
        work += sum(budget.work for budget in policy.polish_budgets(settings))
    return work


@dataclass
class Running:
    began: float
    fraction: float = 0.0


class Watch:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self.records: list[float] = []
        """The score of the best design, after each training."""
        remaining = iter(entries)
        self.fold = Fold(next(remaining, None))
        self._open(self.fold.last)
        for entry in remaining:
            self.add(entry)

    @property
    def state(self) -> State:
        return self.fold.state

    def _open(self, entry: Entry) -> None:
        """Another process may have another pace, and nothing of the last one is still under way."""
        self.opened = entry.time
        self.running: dict[str, Running] = {}
        self.in_flight: set[str] = set()
        self._work_done = 0.0

    def add(self, entry: Entry) -> events.Event:
        event = self.fold.add(entry)
        match event:
            case events.RunOpened():
                self._open(entry)
            case events.CallSent():
                self.in_flight.add(event.key)
            case events.CallAnswered() | events.CallFailed():
                self.in_flight.discard(event.key)
            case events.JobStarted():
                self.running[event.key] = Running(entry.time)
            case events.WorkerLost():
                self.running.pop(event.key, None)
            case events.JobFinished():
                self.running.pop(event.key, None)
                self._count(self.state.jobs[event.key].event.job, event.result)
            case events.SurvivorsRanked():
                self.records = []
        return event

    def _count(self, job: Job, result: JobResult) -> None:
        if isinstance(result, Trained):
            self._work_done += _work(job)
            if isinstance(job, TrainJob):
                self.records.append(score(leaders(self.state)[0].result.metrics, self.state.objective))

    def advance(self, fractions: Fractions) -> None:
        """A job's fraction is withdrawn a moment before its result is in the log, so the last one stays."""
        for key, job in self.running.items():
            job.fraction = min(1, fractions.get(key, job.fraction))

    def seconds_left(self, now: float) -> float | None:
        """At the pace so far, the designers' time included."""
        jobs = self.state.jobs
        begun = sum(job.fraction * _work(jobs[key].event.job) for key, job in self.running.items())
        done, ahead = self._work_done + begun, _work_ahead(self.state) - begun
        return (now - self.opened) * ahead / done if done > _ENOUGH_TO_JUDGE * ahead > 0 else None
