"""The reference page of the catalogue: `python -m agentloop.spec.manual > docs/components.md`."""

from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.catalogue import CATALOGUE, NAMED_NUMBERS, Parameter


def _parameter(parameter: Parameter) -> str:
    bounds = f"{parameter.low:g} to {parameter.high:g}"
    return f"`{parameter.name}` = {parameter.default:g} ({bounds}): {parameter.description}"


def components_page() -> str:
    lines = [
        "# Components",
        "",
        "Made from `agentloop/spec/catalogue.py` by `just docs`. Defaults are in bold.",
    ]
    defaults = AlgorithmSpec()
    for slot, kinds in CATALOGUE.items():
        default = getattr(defaults if hasattr(defaults, slot) else defaults.stages[0], slot).kind
        lines += [
            "",
            f"## `{slot}`",
            "",
            "| Kind | What | Parameters, with their defaults |",
            "|---|---|---|",
        ]
        for kind, declared in kinds.items():
            name = f"**`{kind}`**" if kind == default else f"`{kind}`"
            description = declared.description.replace("*", "\\*")
            lines.append(f"| {name} | {description} | {'<br>'.join(map(_parameter, declared.parameters))} |")
    lines += ["", "## Numbers by name", "", *(f"- {_parameter(p)}" for p in NAMED_NUMBERS.values())]
    return "\n".join(lines)


if __name__ == "__main__":
    print(components_page())
