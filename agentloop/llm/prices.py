"""What tokens cost, from the data bundled with genai-prices. Nothing is fetched."""

from dataclasses import dataclass
from datetime import UTC, datetime

import genai_prices
from genai_prices.types import ModelInfo


@dataclass(frozen=True)
class Tokens:
    input: int
    """With those read from and written to a cache."""
    output: int
    """With thinking."""
    cache_read: int = 0
    cache_write: int = 0

    def priceable(self) -> genai_prices.Usage:
        return genai_prices.Usage(
            input_tokens=self.input,
            output_tokens=self.output,
            cache_read_tokens=self.cache_read,
            cache_write_tokens=self.cache_write,
        )


@dataclass(frozen=True)
class Price:
    """Of one model, in US dollars."""

    listed: ModelInfo

    def cost(self, tokens: Tokens, when: datetime | None = None) -> float:
        rates = self.listed.get_prices(when or datetime.now(UTC))
        return float(rates.calc_price(tokens.priceable())["total_price"])

    def ceiling(self, input_tokens: int, output_tokens: int) -> float:
        """The cost at the dearest hour and date, whether or not the whole input is written to a cache."""
        prices = self.listed.prices
        every_rate = [entry.prices for entry in prices] if isinstance(prices, list) else [prices]
        cases = [Tokens(input_tokens, output_tokens, cache_write=written) for written in (0, input_tokens)]
        return max(
            float(rates.calc_price(case.priceable())["total_price"]) for rates in every_rate for case in cases
        )


def find_price(price_list: str | None, model: str) -> Price | None:
    if price_list is None:
        return None
    try:
        return Price(genai_prices.calc_price(Tokens(1, 1).priceable(), model, provider_id=price_list).model)
    except LookupError:
        return None
