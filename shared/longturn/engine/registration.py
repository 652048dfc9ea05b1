"""Takes executors' registrations. Gateways do as well as runners, so that either may start last."""

import asyncio
import logging

from longturn.bus.messages import Registration, Reply
from longturn.bus.topology import Topology
from longturn.core import features, metaschema, prompt
from longturn.core.model.definition import AgentSpec, Definition
from longturn.core.model.values import too_deep
from longturn.core.rules import once
from longturn.engine import tool_tags
from longturn.engine.apply import Engine
from longturn.service.settings import Settings
from longturn.store import fence
from longturn.store.workers import Worker

log = logging.getLogger(__name__)


class Invalid(Exception):
    """The agents of a registration cannot be stored. The message names the cause and the cure."""


class Registrar:
    """Checks and stores executors' registrations. It checks one at a time, in a thread."""

    def __init__(self, settings: Settings, engine: Engine, topology: Topology) -> None:
        self._settings = settings
        self._store = engine.store
        self._in_thread = engine.system.in_thread
        self._topology = topology
        self._checking = asyncio.Lock()

    async def register(self, pool: str, given: Registration) -> Reply:
        # Whoever declares an agent chooses the pools that its calls go to, so not every pool may.
        declares = bool(given.agents) and self._settings.may_declare_agents(pool)
        used = features.used_by(given.agents) if declares else set()
        without_features = bool(used) and not await self._store.fence.is_finished()
        try:
            definitions = await self._definitions(given, without_features) if declares else {}
            # No app asks for aliases, and the API may take its names, so they only wait.
            if _has_aliases(definitions) and not await self._store.fence.is_finished():
                log.warning("aliases_wait_for_upgrade", extra={"pool": pool, "cure": fence.CURE})
                without_features = True
                definitions = await self._definitions(given, without_features, aliased=False)
        except Invalid as problem:
            return Reply(status="invalid", detail=str(problem))
        pools = {pool}.union(*(each.pools for each in definitions.values()))
        # Create the queues first. Once an agent is known, autoscalers must see its calls.
        await self._topology.add_pools(pools)
        lease = self._settings.lease_seconds
        await self._store.workers.register(
            Worker(pool, given.executor, given.slots, 0),
            given.uptime,
            alive_for=lease,
            tools=await self._in_thread(lambda: tool_tags.of(given)),
            # Subagents can be given jobs of their own, so they are listed as agents too.
            agents={each.agent.name: key for key, each in definitions.items()},
            definitions=definitions,
            pools=pools,
            features=given.features,
        )
        if without_features and await self._store.fence.is_finished():
            return await self.register(pool, given)  # the upgrade was finished meanwhile
        return Reply(status="ok", lease_seconds=lease, declared=declares)

    async def _definitions(
        self, given: Registration, without_features: bool, *, aliased: bool = True
    ) -> dict[str, Definition]:
        agents = given.agents
        if without_features:
            if needed := sorted(features.used_by(agents) - set(given.optional)):
                raise Invalid(
                    f"The agents use `{needed[0]}`, which a runner of release 0.1 would ignore, and"
                    f" the upgrade from 0.1 is not finished. {fence.CURE}"
                )
            agents = tuple(map(features.without_features, agents))
        async with self._checking:
            return await self._in_thread(lambda: _compile(agents, aliased))


def _has_aliases(definitions: dict[str, Definition]) -> bool:
    return any(definition.aliases for definition in definitions.values())


def _compile(agents: tuple[AgentSpec, ...], aliased: bool) -> dict[str, Definition]:
    definitions: dict[str, Definition] = {}
    for agent in agents:
        prompt.compile_agent(agent, definitions, aliased=aliased)
    for definition in definitions.values():
        if problem := _problem(definition):
            raise Invalid(f"Agent {definition.agent.name}: {problem}")
    return definitions


def _problem(definition: Definition) -> str | None:
    """Our executors check this at import, but an executor can be written in any language."""
    if "\0" in "".join([definition.agent.model or "", *definition.agent.fallback_models]):
        return "a model's name contains NUL."
    names = [tool.get("name") for tool in definition.tools]
    if not all(isinstance(name, str) for name in names):
        return "every server tool needs a name."
    if len(set(names)) < len(names):
        return f"two tools have one name, or one is named like {', '.join(prompt.BUILT_IN_TOOLS)}."
    for skill in definition.agent.skills:
        if any({"", ".", ".."} & set(path.split("/")) or "\0" in path for path in skill.files):
            return f"skill {skill.name}: a file's path must stay within the skill's folder."
    for tool in definition.agent.tools:
        if problem := once.policy_problem(tool):
            return f"tool {tool.name}: {problem}"
    schemas = {f"tool {tool.name}": tool.input_schema for tool in definition.agent.tools}
    for label, schema in schemas.items():
        if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf"}:
            return f"the schema of {label} must be of type object, with no union at its root."
    for label, schema in {**schemas, "its output": definition.agent.output_schema or {}}.items():
        if too_deep(schema):
            return f"the schema of {label} is nested too deeply."
        if problem := metaschema.problem(schema):
            return f"the schema of {label} is not valid: {problem}"
    return None
