"""The parts of a prompt that stay the same for a whole run: the problem and the catalogue."""

from collections.abc import Iterator

from agentloop.llm.tokens import clip, fitted, quote
from agentloop.problem.facts import CoordinateFacts, ProblemFacts, TermFacts
from agentloop.spec.algorithm import AlgorithmSpec, Component
from agentloop.spec.catalogue import Parameter
from agentloop.spec.wire import Catalogue


def number(value: float) -> str:
    """Short, and exact: it reads back as the same number."""
    text = f"{value:.5g}"
    digits, _, exponent = (text if float(text) == value else repr(value)).partition("e")
    return f"{digits}e{int(exponent)}" if exponent else digits


def describe_problem(facts: ProblemFacts, tokens: int) -> str:
    """Within so many tokens. Structure comes first, and each part leaves what it does not use to the next."""
    parts = [
        (_structure(facts), 0.25),
        (map(_coordinate, facts.coordinates), 0.3),
        (_terms(facts.terms), 0.75),
        (["Given:", *(quote(line, 60) for line in facts.definitions)], 0.85),
        ([f"The user says {quote(facts.description, 60)}"], 1.0),
    ]
    texts = []
    for lines, share in parts:
        text, used = fitted(lines, int(share * tokens))
        texts.append(text)
        tokens -= used + 1
    return "\n".join(texts)


def _structure(facts: ProblemFacts) -> Iterator[str]:
    traits = ["Linear" if facts.linear else "Nonlinear", "on a box" if facts.is_box else "not on a box"]
    if facts.materials > 1:
        traits.append(f"{facts.materials} materials")
    if facts.singular_points:
        traits.append(f"{facts.singular_points} singular points")
    yield f"{', '.join(traits)}. Fields: {clip(', '.join(facts.fields), 25)}."
    if unknowns := [*facts.unknown_constants, *(f"{name}()" for name in facts.unknown_functions)]:
        yield f"To infer: {clip(', '.join(unknowns), 25)}."


def _coordinate(coordinate: CoordinateFacts) -> str:
    role = coordinate.role + (", periodic" if coordinate.periodic else "")
    singular = "" if coordinate.singular_at is None else f", singular at scaled {coordinate.singular_at:.3g}"
    return (
        f"{coordinate.name}: {role}, order {coordinate.order}, frequency {coordinate.frequency:.3g}{singular}"
    )


def _terms(terms: tuple[TermFacts, ...]) -> Iterator[str]:
    # With many terms, a little of each says more than all of the first.
    each = max(25, min(80, 320 // len(terms)))
    groups: dict[str, list[str]] = {}
    for term in terms:
        heading = f"Terms of category {term.category}{' that can be exact' if term.can_be_exact else ''}:"
        room = 2 * each if term.category == "equation" else each
        groups.setdefault(heading, []).append(f"{quote(term.name, 20)}: {quote(term.text, room)}")
    for heading, lines in groups.items():
        yield from (heading, *lines)


def describe_catalogue(catalogue: Catalogue) -> str:
    """A line for each kind. A parameter that kinds of one slot share is spelt out only once."""
    defaults = AlgorithmSpec()
    lines = []
    for slot, kinds in catalogue.items():
        default = getattr(defaults, slot, None)
        lines.append(f"{slot} (default {default.kind})" if isinstance(default, Component) else slot)
        seen: set[Parameter] = set()
        above: tuple[Parameter, ...] = ()
        for kind, declared in kinds.items():
            own = declared.parameters
            shared = len(above) if own[: len(above)] == above else 0
            shown = ["ditto"] * bool(shared) + [p.name if p in seen else _parameter(p) for p in own[shared:]]
            lines.append("; ".join([f"- {kind}: {declared.description}", *shown]))
            seen.update(above := own)
    return "\n".join(lines)


def _parameter(parameter: Parameter) -> str:
    bounds = f"{number(parameter.low)}{'..' if parameter.integer else ','}{number(parameter.high)}"
    return f"{parameter.name}={number(parameter.default)} [{bounds}] {parameter.description}"
