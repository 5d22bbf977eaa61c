"""The keywords of the functions that write a run, for editors and type checkers.

Each is checked when the function is called, by the record that it goes into.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO, TypedDict

from agentloop.api.designers import Design
from agentloop.api.hosting import Backends, Hardware, Listener
from agentloop.events.settings import Agent, Baseline, Objective
from agentloop.llm.providers import CapField, OutputMode


class Options(TypedDict, total=False):
    preset: str
    seed: int
    generations: int
    trainings: int
    population: int
    slots: Mapping[str, int]
    effort: float
    steps: int | None
    grid: int | None
    objective: Objective
    max_residual: float | None
    tolerance: float | None
    early_stop: bool
    polish: bool
    start: Design | str | Path | Sequence[Design | str | Path]
    activations: str | Sequence[str]
    allow: str | Sequence[str]
    deny: str | Sequence[str]

    baseline: Baseline | None
    memory: bool
    deduplication: bool
    crossover: bool
    elitism: bool
    diversity: bool

    llm: str
    base_url: str
    max_output_tokens: int
    reasoning_effort: str
    temperature: float
    timeout: float
    output_mode: OutputMode
    cap_field: CapField
    agents: Mapping[Agent, Mapping[str, Any]]
    concurrency: int
    max_cost: float | None
    max_tokens: int | None

    workers: int
    device: str
    ray: str
    hardware: Hardware | None
    backends: Backends
    progress: TextIO | None
    on_event: Listener
    signals: bool
