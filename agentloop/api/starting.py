"""The designs that a search is given to start from, and whether its settings suit its problem."""

from pathlib import Path

from agentloop.errors import InputError
from agentloop.events.folder import RunFolder
from agentloop.events.log import read_entries
from agentloop.events.settings import SearchSettings
from agentloop.evolution import policy
from agentloop.evolution.fold import Fold
from agentloop.problem.facts import ProblemFacts
from agentloop.report.summary import final_training
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.cost import RefusedDesignError, plan
from agentloop.spec.wire import catalogue_for


def winner(run: Path) -> AlgorithmSpec:
    """As its search trained it. The polish grew it for a budget several times that of a search."""
    final = final_training(Fold.of(read_entries(RunFolder(run))).state)
    if final is None:
        raise InputError(f"{run} has no trained design to start from.")
    return final.design.proposal.spec


def check_against(settings: SearchSettings, facts: ProblemFacts) -> None:
    """A given design is never cut down or renamed to fit."""
    offered = catalogue_for(facts)
    for slot, kinds in catalogue_for(facts, settings.denied, settings.activations).items():
        if not kinds:
            others = f" It can use: {', '.join(offered[slot])}." if slot in offered else ""
            raise InputError(f"No {slot} that --allow and --deny leave applies to this problem.{others}")
    for place, design in enumerate(settings.start, 1):
        try:
            plan(design, facts, policy.training_budget(settings))
        except RefusedDesignError as refusal:
            which = f"Design {place} of --start" if len(settings.start) > 1 else "The design"
            raise InputError(
                f"{which} cannot be trained: {refusal}\n"
                "Raise --effort if it is too costly, or else edit it. "
                "A run's winner is `best.spec` in `agentloop show RUN --json`."
            ) from refusal
