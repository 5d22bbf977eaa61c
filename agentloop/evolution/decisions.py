"""`decide`: the next step of the search.

A result can only release a decision, never alter it: each rule either waits for all that it reads, or reads
results in the order of their requests. So the decisions of a run form one sequence, whatever the timing.
"""

from agentloop.events import types as events
from agentloop.events.jobs import JobFailed, Trained, TrainJob
from agentloop.events.settings import SearchSettings
from agentloop.events.types import Decision
from agentloop.evolution import breeding, ending, policy
from agentloop.evolution.judging import ReplyReader, judge, judge_given
from agentloop.evolution.memory import generation_lessons
from agentloop.evolution.ranking import rank, survivors
from agentloop.evolution.restrictions import is_allowed
from agentloop.evolution.selection import select
from agentloop.evolution.state import Ask, State, Training
from agentloop.spec.algorithm import Metadata
from agentloop.spec.identity import fingerprint


def decide(state: State, read: ReplyReader) -> Decision | None:
    """Return None if the run has ended or must wait for a result."""
    generation = state.generation
    if state.ending:
        return None
    if generation.number == 0 and not generation.closed and generation.judged < len(state.settings.start):
        return judge_given(state, generation.judged)
    if state.due:
        return _call(state, state.due[0])
    if state.calls:
        call = next(iter(state.calls.values()))
        return judge(state, call, call.reply, read) if call.reply else None
    if not generation.closed:
        return _train(state)
    if generation.number < 0:
        return _next_generation(state)
    if _meaning(state.settings) != _meaning(state.ranked_under):
        return _evaluate_again(state)
    if state.stopped:
        return ending.finish(state)
    if (estimate := ending.progress_estimate(state)) and state.result(estimate.key) is None:
        return None if estimate.key in state.jobs else estimate
    if reason := ending.stop_reason(state):
        return events.SearchStopped(reason=reason)
    if policy.reflects(state.settings) and not generation.reflected:
        return _call(state, Ask(events.Slot(agent="reflection", index=0)))
    return _next_generation(state)


def _next_generation(state: State) -> events.GenerationStarted:
    number = state.generation.number + 1
    return events.GenerationStarted(generation=number, slots=breeding.opening_slots(state, number))


def _call(state: State, ask: Ask) -> events.CallRequested:
    key = state.generation.key(ask.slot.agent, ask.slot.index, len(ask.rejections))
    return events.CallRequested(key=key, slot=ask.slot, seed=policy.seed_for(state.settings, "call", key))


def _training(state: State, key: str, design: events.DesignAccepted) -> events.JobRequested:
    job = TrainJob(
        # Without its lineage, a design is the same job in whichever run it arises.
        spec=design.proposal.spec.replace(metadata=Metadata()),
        budget=policy.training_budget(state.settings),
        # By fingerprint, so that `train` with the run's seed repeats any of its trainings.
        seed=policy.seed_for(state.settings, "train", fingerprint(design.proposal.spec)),
        grid=state.settings.grid,
    )
    return events.JobRequested(key=key, fingerprint=design.fingerprint, job=job)


def _train(state: State) -> Decision | None:
    generation, wanted = state.generation, state.settings.trainings
    picked = list(state.picked())
    for key, design, _ in picked:
        if key not in state.jobs:
            return _training(state, key, design)
    failures = [result.reason for _, _, result in picked if isinstance(result, JobFailed)]
    short = wanted - (len(picked) - len(failures))
    if short > 0 and len(generation.pool) > len(picked):
        # Reserves go one at a time: how many failures are known at once is a matter of timing.
        picks = select(state, 1 if picked else wanted)
        return events.DesignsSelected(generation=generation.number, picks=picks)
    if short > 0 and breeding.can_refill(state):
        return events.PoolRefilled(generation=generation.number, slots=breeding.refill_slots(state))
    if state.unanswered():
        return None
    if short > 0 and wanted == len(failures) == generation.judged == len(state.settings.start) == 1:
        return events.RunFailed(reason=f"The design could not be trained: {failures[0]}")
    if short > 0:
        causes = {"The last rejection": generation.rejection, "The last failure": "".join(failures[-1:])}
        return events.RunFailed(
            reason=f"Generation {generation.number} reached {wanted - short} of {wanted} trainings, "
            f"with {generation.judged - len(generation.pool)} designs rejected and {len(failures)} failed."
            + "".join(f" {what}: {why}" for what, why in causes.items() if why)
        )
    return events.GenerationClosed(
        generation=generation.number,
        survivors=survivors([*state.history.survivors.values(), *state.children()], state),
        lessons=generation_lessons(state),
    )


def _conditions(settings: SearchSettings) -> tuple[object, ...]:
    return settings.steps, None if settings.steps else settings.effort, settings.grid


def _meaning(settings: SearchSettings) -> tuple[object, ...]:
    return _conditions(settings), settings.objective, settings.max_residual, settings.denied


def _evaluate_again(state: State) -> Decision | None:
    """Rank the survivors under the new settings, after training them again if the budget has changed."""
    kept = [survivor for survivor in state.history.survivors.values() if is_allowed(survivor, state.settings)]
    if not kept:
        return events.RunFailed(reason="Every survivor uses a component that is now denied.")
    if _conditions(state.settings) != _conditions(state.ranked_under):
        keys = {state.retraining_key(survivor): survivor.design for survivor in kept}
        for key, design in keys.items():
            if key not in state.jobs:
                return _training(state, key, design)
        if state.unanswered():
            return None
        results = [(key, design, state.result(key)) for key, design in keys.items()]
        kept = [Training(key, design, got) for key, design, got in results if isinstance(got, Trained)]
        if not kept:
            reasons = [got.reason for _, _, got in results if isinstance(got, JobFailed)]
            return events.RunFailed(reason=f"No survivor could be trained with the new budget: {reasons[0]}")
    return events.SurvivorsRanked(survivors=tuple(training.fingerprint for training in rank(kept, state)))
