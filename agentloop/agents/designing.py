"""The proposal, mutation, crossover and reflection agents. Each has its own designer and its own template."""

from dataclasses import dataclass

import anyio
from anyio.abc import TaskStatus

from agentloop.agents.calling import Switchboard
from agentloop.agents.journal import Journal
from agentloop.events.settings import Agent
from agentloop.events.types import CallRequested
from agentloop.llm.designer import Designer
from agentloop.llm.prompts import PromptKit, render


@dataclass(frozen=True)
class DesignAgent:
    name: Agent
    designer: Designer
    kit: PromptKit
    journal: Journal
    switchboard: Switchboard

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        with self.journal.bus.subscribe(CallRequested) as requests:
            task_status.started()
            async with anyio.create_task_group() as calls:
                async for event in requests:
                    if event.slot.agent == self.name:
                        call = self.journal.state.calls[event.key]
                        prompt = render(self.kit, call.request) if self.designer.reads_prompts else None
                        calls.start_soon(self.switchboard.call, self.designer, call, prompt)
