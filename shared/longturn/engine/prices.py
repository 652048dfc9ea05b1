"""Turns the API's `usage` into tokens and dollars, at prices that an operator can override."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import msgspec

from longturn.core.model.cache import CachePrices
from longturn.core.model.events import Usage
from longturn.core.model.inputs import UsageCost
from longturn.engine import models
from longturn.engine.models import Price
from longturn.service.errors import Misconfigured

US_ONLY_FACTOR = 1.1


class Prices:
    """The price of each model."""

    def __init__(self, by_model: dict[str, Price], aliases: Mapping[str, str]) -> None:
        self._by_model = by_model
        self._aliases = aliases

    @classmethod
    def load(cls, overrides: Path | None = None, aliases: Mapping[str, str] | None = None) -> Self:
        by_model = {name: model.price for name, model in models.TABLE.items() if model.price}
        if overrides:
            try:
                text = overrides.read_text("utf-8-sig")
                by_model |= msgspec.json.decode(text, type=dict[str, Price])
            except (OSError, UnicodeError, msgspec.DecodeError) as error:
                raise Misconfigured(f"LONGTURN_PRICES: cannot use {overrides}: {error}") from None
        return cls(by_model, aliases or {})

    def of(self, model: str) -> Price | None:
        """A snapshot, a cloud's id or an alias costs what its model does, unless it has a price."""
        name = models.name_of(self._aliases.get(model, model))
        return self._by_model.get(model) or self._by_model.get(name)

    def of_cache(self, model: str) -> CachePrices:
        price = self.of(model)
        return CachePrices(price.read, price.write_5m, price.write_1h) if price else CachePrices()

    def cost(self, model: str, reported: dict[str, Any], context: int | None = None) -> UsageCost:
        """Top-level usage leaves out compaction and declined attempts; `iterations` has all.

        `context` is the context's size, where top-level usage adds up several readings of it.
        """
        if not reported:
            return UsageCost()
        usage, cost, priced = Usage(), 0.0, True
        for part in reported.get("iterations") or [reported]:
            usage += tokens(part)
            if price := self.of(part.get("model") or model):
                cost += _cost(part, price, context if part is reported else None)
            else:
                priced = False
        if reported.get("inference_geo") == "us":
            cost *= US_ONLY_FACTOR
        searches = (reported.get("server_tool_use") or {}).get("web_search_requests") or 0
        if searches and (price := self.of(model)):
            cost += searches * price.web_search
        return UsageCost(usage=usage, cost_usd=round(cost, 9) if priced else None)


def tokens(reported: dict[str, Any]) -> Usage:
    return Usage(*(int(reported.get(field) or 0) for field in Usage.__struct_fields__))


def _cost(reported: dict[str, Any], price: Price, context: int | None) -> float:
    used = tokens(reported)
    for_an_hour = (reported.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
    for_an_hour = min(for_an_hour, used.cache_creation_input_tokens)
    cost: float = (
        used.input_tokens * price.input
        + used.output_tokens * price.output
        + used.cache_read_input_tokens * price.read
        + (used.cache_creation_input_tokens - for_an_hour) * price.write_5m
        + for_an_hour * price.write_1h
    )
    prompt = (context or used.total) - used.output_tokens
    long = price.long_prompt_tokens and prompt > price.long_prompt_tokens
    return cost * (price.long_prompt_factor if long else 1) / 1_000_000
