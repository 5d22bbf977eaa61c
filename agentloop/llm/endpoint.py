"""Settings resolved into one model at one address, with the only key that may go there."""

from dataclasses import dataclass, field, replace

from agentloop.errors import InputError
from agentloop.llm.prices import Price, find_price
from agentloop.llm.providers import PROVIDERS, Provider
from agentloop.llm.secrets import LONG_RUN, read_key, redact, without_keys
from agentloop.llm.settings import DesignerSettings
from agentloop.spec.algorithm import unknown_name


@dataclass(frozen=True)
class Endpoint:
    settings: DesignerSettings
    provider_name: str
    provider: Provider
    model: str
    address: str
    price: Price | None
    key: str | None = field(repr=False)

    @property
    def output_cap(self) -> int:
        return self.settings.max_output_tokens or self.provider.output_cap


def split_llm(llm: str) -> tuple[str, str]:
    """Return the provider and the model. A model's name may hold colons, as Ollama's do."""
    provider, _, model = llm.partition(":")
    if provider not in PROVIDERS:
        raise InputError(
            redact(f"--llm takes builtin or provider:model: {unknown_name('provider', provider, PROVIDERS)}")
        )
    if not model.strip():
        raise InputError(f"--llm {provider} names no model. Write --llm {provider}:MODEL.")
    return provider, model


def resolve(settings: DesignerSettings) -> Endpoint:
    name, model = split_llm(settings.llm)
    provider = PROVIDERS[name]
    price = find_price(provider.price_list, model)
    if name == "openai" and settings.base_url is not None and price is None:
        # Another maker's model at another address: such servers may want no key, and Ollama would ignore
        # max_completion_tokens, which leaves a reply without a bound.
        provider = replace(PROVIDERS["compatible"], key_variable=provider.key_variable)
    address = settings.base_url or provider.address
    if address is None:
        raise InputError(f"--llm {name}:MODEL needs the server's address. Give it with --base-url.")
    if without_keys(logged := settings.model_dump_json(), LONG_RUN) != logged:
        raise InputError("The LLM settings hold part of an API key. They are logged, so take it out of them.")
    if name == "anthropic" and settings.temperature is not None:
        raise InputError("Anthropic's models take no temperature. Remove it, or set reasoning_effort.")
    key = read_key(provider.key_variable)
    if key is None and provider.needs_key:
        raise InputError(
            f"{settings.llm} needs an API key, and {provider.key_variable} is not set. "
            "Export it, or use --llm builtin, which needs none."
        )
    return Endpoint(settings, name, provider, model, address, price, key)
