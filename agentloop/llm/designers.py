"""From settings to a designer. Prices and SDKs load only when an LLM is asked for."""

from agentloop.errors import InputError
from agentloop.llm.designer import Designer
from agentloop.llm.providers import PROVIDERS
from agentloop.llm.settings import SAMPLERS, DesignerSettings

__all__ = ["DesignerSettings", "has_price", "open_designer"]


def open_designer(settings: DesignerSettings) -> Designer:
    """Raise `InputError` for settings that cannot work. Nothing is sent until the first `answer`."""
    if settings.llm in SAMPLERS:
        from agentloop.llm.baselines import open_sampler

        return open_sampler(settings.llm)
    if settings.llm == "builtin":
        if settings.base_url is not None:
            raise InputError("--base-url needs --llm provider:model: builtin calls no server.")
        from agentloop.llm.builtin.designer import BuiltinDesigner

        return BuiltinDesigner()

    from agentloop.llm.endpoint import resolve

    endpoint = resolve(settings)
    if endpoint.provider_name == "anthropic":
        from agentloop.llm.anthropic_messages import AnthropicDesigner

        return AnthropicDesigner(endpoint)

    from agentloop.llm.openai_chat import OpenAIDesigner

    return OpenAIDesigner(endpoint)


def has_price(settings: DesignerSettings) -> bool:
    """Whether the cost of this designer's calls is known, so that a cap on it can be kept."""
    if settings.llm in ("builtin", *SAMPLERS):
        return True

    from agentloop.llm.endpoint import split_llm
    from agentloop.llm.prices import find_price

    provider, model = split_llm(settings.llm)
    return find_price(PROVIDERS[provider].price_list, model) is not None
