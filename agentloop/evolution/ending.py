"""When the search stops, and what follows: the polish and the verdict."""

from agentloop.events.jobs import Estimated, EstimateJob, PolishJob, Trained
from agentloop.events.types import JobRequested, RunFinished, StopReason, SurvivorsRanked
from agentloop.evolution import policy
from agentloop.evolution.ranking import rank, score
from agentloop.evolution.restrictions import is_allowed
from agentloop.evolution.state import State, Training


def _estimate(state: State, name: str, judged: Training, closest: list[Training]) -> JobRequested:
    models = dict.fromkeys(training.result.model for training in (*closest, *state.history.trusted))
    peers = tuple(model for model in models if model != judged.result.model)[: policy.PEERS]
    job = EstimateJob(model=judged.result.model, peers=peers)
    return JobRequested(key=state.generation.key(name), fingerprint=judged.fingerprint, job=job)


def progress_estimate(state: State) -> JobRequested | None:
    """The job that judges a new best design, if its answer could stop the search."""
    *earlier, best = state.history.bests[-2:]
    settings = state.settings
    if (earlier and earlier[0].key == best.key) or not (settings.early_stop or settings.tolerance):
        return None
    return _estimate(state, "estimate", best, [])


def stop_reason(state: State) -> StopReason | None:
    settings = state.settings
    estimate = state.result(state.generation.key("estimate"))
    if isinstance(estimate, Estimated):
        if settings.tolerance and estimate.error_estimate < settings.tolerance:
            return "tolerance"
        if settings.early_stop and estimate.at_noise:
            return "noise"
    if state.generation.number + 1 >= settings.generations:
        return "generations"
    return "plateau" if settings.early_stop and _on_plateau(state) else None


def _on_plateau(state: State) -> bool:
    bests = state.history.bests
    if len(bests) <= policy.PLATEAU_GENERATIONS:
        return False
    old, new = (
        score(bests[i].result.metrics, state.objective) for i in (-1 - policy.PLATEAU_GENERATIONS, -1)
    )
    # A best design with a worse score has taken its place by its residual, and that is progress too.
    return (1 - policy.PLATEAU_GAIN) * old < new <= old


def finish(state: State) -> SurvivorsRanked | JobRequested | RunFinished | None:
    settings, winner = state.settings, state.history.bests[-1]
    if not settings.elitism:
        # The best design may have died out. That it had no children is the handicap; it is still the answer.
        best = rank([t for t in state.history.trainings if is_allowed(t, settings)], state)[0].fingerprint
        if best != winner.fingerprint:
            return SurvivorsRanked(survivors=tuple(dict.fromkeys((best, *state.history.survivors))))
    finalists = [winner]
    for variant, budget in enumerate(() if state.stopped == "tolerance" else policy.polish_budgets(settings)):
        key = state.generation.key("polish", variant)
        if key not in state.jobs:
            seed = policy.seed_for(settings, "polish", key)
            job = PolishJob(
                model=winner.result.model, variant=variant, budget=budget, seed=seed, grid=settings.grid
            )
            return JobRequested(key=key, fingerprint=winner.fingerprint, job=job)
        if isinstance(result := state.result(key), Trained):
            finalists.append(Training(key, winner.design, result))
    if state.unanswered():
        return None
    final, *others = rank(finalists, state)
    verdict = _estimate(state, "verdict", final, others)
    done = next((key for key, earlier in state.jobs.items() if earlier.event.job == verdict.job), None)
    if done is None:
        return verdict
    return RunFinished(polish=None if final is winner else final.key, estimate=done)
