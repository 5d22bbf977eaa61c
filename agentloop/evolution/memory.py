"""Reflection on a generation (the paper's equation 5), and the memory that it leaves."""

from agentloop.events.design import Lesson, Memory
from agentloop.events.jobs import JobFailed, Trained
from agentloop.events.types import DesignAccepted
from agentloop.evolution import policy
from agentloop.evolution.ranking import score
from agentloop.evolution.state import State, Training
from agentloop.spec.identity import describe


def lesson_from(
    state: State, design: DesignAccepted, *, achieved: float | None = None, failure: str | None = None
) -> Lesson:
    return Lesson(
        generation=design.generation,
        operator=design.operator,
        fingerprint=design.fingerprint,
        changes=design.changes,
        summary=describe(design.proposal.spec),
        score=achieved,
        parent_score=min((state.history.members[parent].score for parent in design.parents), default=None),
        failure=failure,
    )


def generation_lessons(state: State) -> tuple[Lesson, ...]:
    """One for each refusal and each training."""
    lessons = list(state.generation.lessons)
    for _, design, result in state.picked():
        if isinstance(result, Trained):
            lessons.append(lesson_from(state, design, achieved=score(result.metrics, state.objective)))
        elif isinstance(result, JobFailed):
            lessons.append(lesson_from(state, design, failure=result.reason))
    return tuple(lessons)


def remember(memory: Memory, lessons: tuple[Lesson, ...], best: Training, best_score: float) -> Memory:
    """A child succeeds if it beats its better parent; a design without parents, if it is the new best."""

    def succeeded(lesson: Lesson) -> bool:
        if lesson.score is None or lesson.parent_score is None:
            return lesson.fingerprint == best.fingerprint
        return lesson.score < lesson.parent_score

    return Memory(
        previous_best=memory.best,
        generation_best=min((lesson.score for lesson in lessons if lesson.score is not None), default=None),
        best=best_score,
        best_summary=describe(best.design.proposal.spec),
        successes=(*memory.successes, *filter(succeeded, lessons))[-policy.LESSONS :],
        failures=(*memory.failures, *(lesson for lesson in lessons if not succeeded(lesson)))[
            -policy.LESSONS :
        ],
    )
