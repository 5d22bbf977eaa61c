"""Turn a request into a prompt of bounded size.

Templates come back out of other people's logs, so they are filled by plain substitution and never run.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from importlib.resources import files
from string import Template

import orjson

from agentloop.events.calls import Prompt
from agentloop.events.design import DesignRequest, Proposal, Request
from agentloop.events.settings import AGENTS
from agentloop.llm import evidence
from agentloop.llm.briefing import describe_catalogue, describe_problem, number
from agentloop.llm.tokens import clip, count_tokens, fitted, quote
from agentloop.problem.facts import ProblemFacts
from agentloop.record import Record
from agentloop.spec.catalogue import MOST_STAGES, NAMED_NUMBERS, SHARE
from agentloop.spec.wire import Catalogue, catalogue_for, wire_schema

CALL_TOKENS = 6000
"""For the prompt, the schema and the reply together, without a model's thinking."""
REPLY_TOKENS = 600
_PROBLEM_TOKENS = 520
_USER_TOKENS = 1600
_ANGLES_FOLLOW = "\n---\n"


class PromptKit(Record):
    """The wording of one release for one problem. It is logged, so that replay renders the same prompts."""

    system: str
    """The stable prefix, with the catalogue and the problem filled in."""
    templates: dict[str, str]
    """By agent."""
    angles: dict[str, tuple[str, ...]]
    """By agent. Calls that run side by side take turns with these, or they would all give one design."""
    user_tokens: int
    """Never more than the prefix, the schema and the reply leave of a call."""


def _read(name: str) -> str:
    return (files("agentloop_prompts") / f"{name}.md").read_text(encoding="utf-8").strip()


def _applicable(text: str, catalogue: Catalogue) -> str:
    """A line that starts with `[slot.kind]` is kept only if that component is offered."""
    return re.sub(
        r"(?m)^\[(\w+)\.(\w+)\] (.*\n)", lambda m: m[3] if m[2] in catalogue.get(m[1], ()) else "", text
    )


def load_kit(facts: ProblemFacts, denied: Sequence[str] = (), activations: Sequence[str] = ()) -> PromptKit:
    catalogue = catalogue_for(facts, denied, activations)
    system = Template(_applicable(_read("system"), catalogue)).substitute(
        share=f"[{number(SHARE.low)},{number(SHARE.high)}]",
        named_numbers="\n".join(
            f" - {p.name}={number(p.default)} [{number(p.low)},{number(p.high)}]: {p.description}"
            for p in NAMED_NUMBERS.values()
        ),
        most_stages=MOST_STAGES,
        catalogue=describe_catalogue(catalogue),
        problem=describe_problem(facts, _PROBLEM_TOKENS),
    )
    schema = orjson.dumps(wire_schema(Proposal, catalogue)).decode()
    parts: dict[str, tuple[str, str, str]] = {
        agent: _read(agent).partition(_ANGLES_FOLLOW) for agent in AGENTS
    }
    left = CALL_TOKENS - REPLY_TOKENS - count_tokens(schema) - count_tokens(system)
    return PromptKit(
        system=system,
        templates={agent: template.strip() for agent, (template, _, _) in parts.items()},
        angles={agent: tuple(angles.strip().splitlines()) for agent, (_, _, angles) in parts.items()},
        user_tokens=min(_USER_TOKENS, left),
    )


def render(kit: PromptKit, request: Request) -> Prompt:
    values = {
        "generation": str(request.generation),
        "objective": clip(request.objective, 5),
        "budget": evidence.budget(request.budget),
        "best": evidence.scores(request.memory),
        "directive": quote(request.memory.directive, 110) if request.memory.directive else "none",
    }
    if isinstance(request, DesignRequest):
        agent: str = request.operator
        angles = kit.angles[agent]
        values["angle"] = angles[request.slot % len(angles)]
        values["forbidden"] = evidence.forbidden(request.forbidden)
    else:
        agent = "reflection"
    template = _pieces(kit.templates[agent])
    lists = list(_lists(request))
    values |= {name: "" for name, _, _ in lists}
    room = kit.user_tokens - count_tokens(_filled(template, values))
    for name, lines, share in lists:
        values[name], used = fitted(lines, int(share * room))
        room -= used
    return Prompt(system=kit.system, user=_filled(template, values))


@lru_cache(maxsize=16)
def _pieces(template: str) -> Sequence[str]:
    """Text and `$name`s in turn, found once for all of a run's prompts."""
    return re.split(r"(\$\w+)", template)


def _filled(pieces: Sequence[str], values: Mapping[str, str]) -> str:
    filled = list(pieces)
    filled[1::2] = [values.get(name[1:], name) for name in pieces[1::2]]
    return "".join(filled)


def _lists(request: Request) -> Iterator[tuple[str, Iterable[str], float]]:
    """The parts that can grow, most needed first, each with the share that it may take of the room left."""
    memory = request.memory
    yield "rejections", evidence.rejections(request.rejections), 0.25
    if isinstance(request, DesignRequest):
        parents = request.parents
        for index, parent in enumerate(parents):
            yield f"parent_{index + 1}", evidence.parent(parent), 0.9 / (len(parents) - index)
    else:
        parents = request.population[:1]
        yield "leader", (line for leader in parents for line in evidence.parent(leader)), 0.4
        yield "lessons", evidence.lessons(evidence.best_first(request.lessons)), 0.55
    yield "failures", evidence.lessons(evidence.newest_first(memory.failures)), 0.28
    yield "successes", evidence.lessons(evidence.newest_first(memory.successes)), 0.35
    yield "population", evidence.population(request.population, parents), 1.0
