"""Budgets are counted, never timed. One unit of work is about one second of one processor core."""

from agentloop.record import Record

TRAINING_WORK = 10.0
"""For each training of a search, at effort 1."""
POLISH_WORK = 60.0
"""For each polish, at effort 1. They run side by side."""
POLISH_VARIANTS = 2
STEPS_WORK_CEILING = 1500.0
"""Under an exact step count. It admits 10,000 steps of a 5 x 256 network on 512 points."""
MEMORY_CEILING = 1.5e9
"""Bytes for a design. With the libraries, a worker then stays under 2 GB."""


class Budget(Record):
    work: float
    """A ceiling. Without `steps`, it sets how many steps a design gets."""
    steps: int | None = None
    """Exactly this many optimizer evaluations."""
    denied: tuple[str, ...] = ()
    """The components that no design may use, each as `slot.kind`."""
    activations: tuple[str, ...] = ()
    """The user's own, each as `name = formula`."""
