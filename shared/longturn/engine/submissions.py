"""Makes a job's first event from what was asked for, for a gateway or for a schedule."""

import difflib
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from longturn.core import prompt
from longturn.core.model.definition import Definition, Effort
from longturn.core.model.events import JobSubmitted, Redefinition
from longturn.core.model.state import Job
from longturn.core.model.values import Content
from longturn.core.rules import redefinition
from longturn.core.rules.draft import Refusal
from longturn.engine.apply import Engine
from longturn.engine.prices import Prices


class JobRequest(Struct, frozen=True, kw_only=True):
    """The fields of a submission that a schedule's job can have too. A gateway has checked them."""

    agent: str
    input: Content
    effort: Effort | None = None
    metadata: dict[str, Any] | None = None
    notify: tuple[str, ...] | None = None
    check_in_seconds: float | None = None
    max_turns: int | None = None
    budget_usd: float | None = None
    owner: str | None = None
    instructions: str | None = None
    tools: tuple[str, ...] | None = None
    model: str | None = None
    rubric: str | None = None
    dry_run: bool | None = None


class NotAccepted(Exception):
    """No job can start from a request."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.message)
        self.refusal = refusal


def being_erased() -> NotAccepted:
    detail = "owner: this owner is being erased. Try again when that has finished."
    return NotAccepted(Refusal("conflict", "owner_erasing", detail, "owner"))


class Submissions:
    """Fills in an agent's defaults, and checks what depends on the agent as it is now."""

    def __init__(self, engine: Engine, default_model: str, prices: Prices) -> None:
        self._engine = engine
        self._definitions = engine.store.definitions
        self._default_model = default_model
        self._prices = prices

    async def accept(self, asked: JobRequest, by: str | None) -> JobSubmitted:
        key = await self._definitions.current(asked.agent)
        if key is None:
            raise await self.unknown_agent(asked.agent)
        request = await self.fill_in(asked, key, by)
        definition = await self._definitions.get(key)
        await self.require_prices(definition, request.model, bool(request.budget_usd))
        if asked.tools:
            await self._require_tools(key, asked.tools)
        await self.require_owner(asked.owner)
        return request

    async def require_owner(self, owner: str | None) -> None:
        if owner and (await self._engine.store.owners.standing(owner, self._engine.now())).erasing:
            raise being_erased()

    async def redefinition(self, job: Job, by: str, model: str | None = None) -> Redefinition:
        """To the agent's latest definition. A `model` that is given stays, whatever the agent's."""
        if (key := await self._definitions.current(job.agent)) is None:
            raise await self.unknown_agent(job.agent)
        old, new = await self._engine.definition(job), await self._definitions.get(key)
        change = redefinition.between(job, old, new, key, self._default_model, by)
        await self.require_prices(new, model or change.model or job.model, bool(job.budget_usd))
        return replace(change, model=None) if model else change

    async def fill_in(self, asked: JobRequest, definition: str, by: str | None) -> JobSubmitted:
        agent = (await self._definitions.get(definition)).agent
        return JobSubmitted(
            agent=asked.agent,
            input=asked.input,
            model=asked.model or agent.model or self._default_model,
            effort=asked.effort or agent.effort,
            max_turns=asked.max_turns or agent.max_turns,
            budget_usd=asked.budget_usd or agent.budget_usd,
            metadata=asked.metadata or {},
            notify=tuple(dict.fromkeys(asked.notify or ())),
            check_in_seconds=asked.check_in_seconds,
            by=by,
            owner=asked.owner,
            instructions=asked.instructions if (asked.instructions or "").strip() else None,
            tools=None if asked.tools is None else tuple(sorted(set(asked.tools))),
            rubric=asked.rubric,
            dry_run=bool(asked.dry_run),
            definition=definition,
            nonce=self._engine.system.token(12),
        )

    async def require_prices(self, definition: Definition, model: str, budgeted: bool) -> None:
        """A budget means nothing unless every model that the job may use has a price."""
        for name in (model, *definition.agent.fallback_models):
            if budgeted and self._prices.of(name) is None:
                detail = f"budget_usd: {name} has no price. Add one to the file LONGTURN_PRICES."
                raise NotAccepted(Refusal("invalid", "no_price", detail, "budget_usd"))
        for key in definition.subagents.values():
            child = await self._definitions.get(key)
            await self.require_prices(
                child, child.agent.model or model, budgeted or bool(child.agent.budget_usd)
            )

    async def _require_tools(self, definition: str, names: tuple[str, ...]) -> None:
        tree = await self._definitions.tree(definition)
        known = {tool["name"] for each in tree for tool in each.tools}
        if unknown := sorted(set(names) - known - set(prompt.BUILT_IN_TOOLS)):
            declared = sorted({name for each in tree for name in each.declared_names})
            close = difflib.get_close_matches(unknown[0], declared, n=1)
            advice = (
                f"Did you mean {close[0]}?"
                if close
                else f"It has: {', '.join(declared[:20]) or 'none'}."
            )
            detail = f"tools: {tree[0].agent.name} has no tool named {unknown[0]}. {advice}"
            raise NotAccepted(Refusal("invalid", "tool_not_found", detail, "tools"))

    async def unknown_agent(self, agent: str) -> NotAccepted:
        known = list(await self._definitions.agents())
        if close := difflib.get_close_matches(agent, known, n=1):
            advice = f"Did you mean {close[0]}?"
        else:
            advice = "Start an executor that declares it: `longturn executor APP`."
            advice += f" There are: {', '.join(known[:20])}." if known else ""
        detail = f"agent: no agent is named {agent}. {advice}"
        return NotAccepted(Refusal("missing", "agent_not_found", detail, "agent"))
