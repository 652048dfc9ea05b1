"""What each model takes: the model table, corrected and extended by the Models API."""

import asyncio
import contextlib
import difflib
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from longturn.core.model.capabilities import EFFORTS, Capabilities, Feature
from longturn.core.model.events import Failure
from longturn.engine import models
from longturn.service.tasks import Tasks

log = logging.getLogger(__name__)

ANSWER_SECONDS = 3.0
REFRESH_SECONDS = 3_600.0
RETRY_SECONDS = 60.0
FEWEST_TOKENS = 4_096  # a smaller limit is a placeholder, such as 0

# It is taken for one of the newest models, but is spared what it can do without.
UNKNOWN = Capabilities(memory_tool=False, resumption=False)

_REFUSALS = ("invalid_request_error", "http_400")
_NO_RESUMPTION = re.compile(r"resumption|invalid beta flag")
_PARAMETERS = re.compile(r"thinking|effort|output_config|max_tokens|programmatic")

# Gives the `data` of the Models API's list, or None if there was no such answer.
ListModels = Callable[[], Awaitable[list[Any] | None]]


class _Listed(msgspec.Struct):
    """A model in the API's list. A gateway may give nothing but the id."""

    id: str
    max_tokens: int | None = None
    max_input_tokens: int | None = None
    capabilities: dict[str, Any] | None = None

    def supports(self, *path: str) -> bool | None:
        found: Any = self.capabilities
        for key in (*path, "supported"):
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, bool) else None


class Catalog:
    """Each model's capabilities, less the features that are `unsupported` for every model."""

    def __init__(
        self, aliases: Mapping[str, str] | None = None, unsupported: Collection[Feature] = ()
    ) -> None:
        self._aliases = aliases or {}
        self._unsupported: dict[str, Any] = dict.fromkeys(unsupported, False)
        self._listed: dict[str, Capabilities] = {}
        self._not_resumed: set[str] = set()

    def capabilities(self, model: str) -> Capabilities:
        found = self._find(model) or UNKNOWN
        if model in self._not_resumed:
            found = replace(found, resumption=False)
        return replace(found, **self._unsupported) if self._unsupported else found

    def forgo_resumption(self, model: str, failure: Failure) -> bool:
        """Whether the API has refused that beta itself. If so, this process stops asking for it."""
        if failure.code not in _REFUSALS or not _NO_RESUMPTION.search(failure.message[:200]):
            return False
        if self.capabilities(model).resumption:
            log.warning("resumption_not_offered", extra={"model": model})
        self._not_resumed.add(model)
        return True

    def with_advice(self, failure: Failure, model: str) -> Failure:
        """Add the cure, if a model that nothing describes may be why a request was refused."""
        if self._find(model):
            return failure
        if failure.code == "not_found_error" and (close := _closest(model)):
            advice = f"Did you mean {close}? Retry the job with the right model."
        elif failure.code in _REFUSALS and _PARAMETERS.search(failure.message):
            advice = (
                f"longturn does not know {model[:200]}, and took it for one of the newest models."
                " Say which model it is in LONGTURN_MODEL_ALIASES, and retry the job."
            )
        else:
            return failure
        return Failure(failure.code, f"{failure.message} ({advice})", failure.request_id)

    def _find(self, model: str) -> Capabilities | None:
        model = self._aliases.get(model, model)
        listed = self._listed.get(model) or self._listed.get(models.name_of(model))
        row = models.find(model)
        return listed or (row.capabilities if row else None)

    async def refresh(self, list_models: ListModels) -> bool:
        """Whether the API answered. If it did not, what is known stays."""
        entries = None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                entries = await list_models()
        if entries is None:
            log.debug("models_not_listed")
            return False
        for entry in reversed(entries):  # the newest is first, and owns a name that it shares
            with contextlib.suppress(msgspec.ValidationError):
                model = msgspec.convert(entry, _Listed)
                self._listed |= dict.fromkeys((models.name_of(model.id), model.id), _refined(model))
        return True

    @contextlib.asynccontextmanager
    async def kept_fresh(self, list_models: ListModels) -> AsyncIterator[None]:
        """Ask before the first turn, and from then on in the background."""
        async with Tasks() as tasks:
            tasks.spawn(self._ask_again(list_models, await self.refresh(list_models)))
            yield

    async def _ask_again(self, list_models: ListModels, answered: bool) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS if answered else RETRY_SECONDS)
            answered = await self.refresh(list_models)


def _closest(model: str) -> str | None:
    close = difflib.get_close_matches(models.name_of(model)[:100], models.TABLE, n=1)
    return close[0] if close else None


def _refined(model: _Listed) -> Capabilities:
    """The table's row, with whatever the API says in its place."""
    said: dict[str, Any] = {
        "compaction": model.supports("compaction", "summarize"),
        "programmatic_calls": model.supports("code_execution"),
    }
    for name, tokens in (("max_output", model.max_tokens), ("window", model.max_input_tokens)):
        said[name] = tokens if tokens and tokens >= FEWEST_TOKENS else None
    if (adaptive := model.supports("thinking", "types", "adaptive")) is not None:
        budget = model.supports("thinking", "types", "enabled")
        said["thinking"] = "adaptive" if adaptive else "budget" if budget else "none"
    if model.supports("effort") is not None:
        said["efforts"] = tuple(effort for effort in EFFORTS if model.supports("effort", effort))
    known = {name: value for name, value in said.items() if value is not None}
    return replace((models.find(model.id) or models.Model()).capabilities, **known)
