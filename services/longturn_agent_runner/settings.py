"""The settings that only the runner reads."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from pydantic_settings import NoDecode

from longturn.core.model.capabilities import Feature
from longturn.service.settings import Environment
from longturn_agent_runner.ratelimit.buckets import LARGEST_LIMIT, Kind

PerMinute = Annotated[int, Field(ge=1, le=LARGEST_LIMIT, strict=True)]
ModelId = Annotated[str, Field(pattern=r"^[!-~]+$")]


def _words(given: object) -> object:
    return given.replace(",", " ").split() if isinstance(given, str) else given


class RunnerSettings(Environment):
    provider: Literal["anthropic", "bedrock", "vertex", "foundry"] = "anthropic"
    model_ids: dict[str, ModelId] = Field(default_factory=dict)
    unsupported: Annotated[tuple[Feature, ...], NoDecode, BeforeValidator(_words)] = ()
    stall_seconds: float = Field(default=300, gt=0)
    compact_at_tokens: int = Field(default=400_000, ge=1_000)
    cache_megabytes: int = Field(default=128, ge=1)
    cache_refresh: bool = True
    context_megabytes: int = Field(default=256, ge=1)
    retention_days: float | None = Field(default=None, gt=0)
    rate_limits: dict[str, dict[Kind, PerMinute]] = Field(default_factory=dict)
