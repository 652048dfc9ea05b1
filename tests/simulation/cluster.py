"""The processes of a history, which run the services' own code, and the faults that befall them."""

import contextlib
import functools

from pydantic import SecretStr

from longturn.bus import subjects
from longturn.bus.connection import Bus
from longturn.engine.prices import Prices
from longturn.engine.registration import Registrar
from longturn.engine.rpc_server import ExecutorRpcServer
from longturn.engine.startup import running_engine
from longturn.engine.topology_reconciler import TopologyReconciler
from longturn.service.budget import Budget
from longturn.service.settings import Settings
from longturn.service.system import System
from longturn.service.tasks import Tasks, together
from longturn.service.tracing import Tracing
from longturn_agent_runner.model.catalog import Catalog
from longturn_agent_runner.service import STATE_CACHE_BYTES, Runner
from longturn_agent_runner.settings import RunnerSettings
from longturn_agent_runner.turns.attempt import ModelApi
from longturn_gateway.context import Gateway
from longturn_gateway.settings import GatewaySettings
from longturn_gateway.submit import Submitter
from longturn_tool_executor.pool import Pool
from longturn_tool_executor.process import ExecutorProcess
from longturn_tool_executor.registration import Registrations
from longturn_tool_executor.service import tools_by_pool
from tests.simulation import agents
from tests.simulation.broker import Client
from tests.simulation.loop import PROCESS, Process
from tests.simulation.model import COMPACT_AT_TOKENS
from tests.simulation.world import PROCESS_FAULTS, SERVER_FAULTS

# `model_construct` reads no environment, so a history is the same on every machine.
RUNNER_SETTINGS = RunnerSettings.model_construct(compact_at_tokens=COMPACT_AT_TOKENS)
GATEWAY_SETTINGS = GatewaySettings.model_construct()
PRICES = Prices.load()

# The executors before and after a deploy: the version of their agents, and whether they are 0.1's.
DEPLOYS = (
    [("lax", False), ("strict", False)],
    [("lax", True), ("strict", False)],
    [("lax", True), ("strict", True)],
    [("loose", False), ("strict", False)],
    [("strict", False), ("loose", False)],
    [("strict", True), ("lax", False)],
)
SKEWS = (-300.0, 300.0, 86_400.0)


@functools.cache
def _settings(lease):
    return Settings.model_construct(
        lease_seconds=lease, grace_seconds=0.5, secret_key=SecretStr("k" * 43)
    )


class Unread(contextlib.nullcontext):
    """Metrics that nobody reads. The real ones would take a tenth of a history's time."""

    def __call__(self, *args, **options):
        return self

    def __getattr__(self, name):
        return self


async def _in_this_thread(function):
    return function()


class Cluster:
    """Builds each service from its real parts, and passes it the world's servers and clock."""

    def __init__(self, world):
        self.everyone = []
        self.gateway = None
        self.troubled = set()  # the processes and servers that a fault is affecting
        self._world = world
        self._dice = dice = world.dice
        self._settings = _settings(world.lease)
        self._serving = []
        self._blows_left = dice.choice((1, 2, 2, 3, 4))
        roles = ["gateway", "runner", "executor"]
        roles += [role for role in ("runner", "executor") if dice.random() < 0.6]
        self._versions = (
            dice.choice(DEPLOYS) if world.strikes("deploy", 0.8) else [("strict", False)]
        )
        for role in roles:
            self._start(role)
        if len(self._versions) > 1:
            self._deploy()
        world.tempt = self._tempt

    def outdated_definition(self):
        """Why new jobs would get a definition that no live executor serves, if they would."""
        served = {process.version for process in self._serving if process.version}
        definitions = self._world.tables.definitions
        current = definitions.get(definitions.current("lead")).agent.instructions
        return current not in served and ("P3", f"new jobs get {current}; only {served} is served")

    def _deploy(self):
        """The new version starts beside the old, which may restart once more, and then goes."""
        world, dice, (old, new) = self._world, self._dice, self._versions

        def retire():
            self._versions = [new]
            for process in list(self._serving):
                if (process.version, process.is_0_1) == old:
                    world.note("deploy", "retires", process.name)
                    self._serving.remove(process)
                    process.stop.set()
            self.troubled.remove("deploy")

        self.troubled.add("deploy")
        world.later(dice.random() ** 3 * 0.3, self._start, "executor", new)
        if dice.random() < 0.4:
            world.later(0.3 + dice.random() * 0.2, self._start, "executor", old)
        world.later(0.5 + dice.random() * 2, retire)

    def _start(self, role, version=None):
        world, process = self._world, Process(role, f"{role}-{len(self.everyone)}")
        skew = self._dice.choice(SKEWS) if world.strikes("clock_is_wrong", 0.5, process.name) else 0
        process.system = System(lambda: world.clock() + skew, world.token, _in_this_thread)
        if role == "executor":
            is_first = not any(each.version for each in self.everyone)
            process.version, process.is_0_1 = version or self._versions[0 if is_first else -1]
        self.everyone.append(process)
        self._serving.append(process)
        process.spawn(self._serve(process))

    async def _serve(self, process):
        serve = getattr(self, f"_serve_{process.role}")
        try:
            await serve(process, slots=self._dice.choice((1, 2, 8, 8)))
        except Exception as error:  # noqa: BLE001 - no fault may end a service
            self._world.fail("error", f"{process.name} ended with {error!r}")
        self._kill(process)

    def _bus(self, *names):
        new_client = functools.partial(Client, self._world.broker)
        return Bus(self._settings, *names, system=PROCESS.get().system, new_client=new_client)

    @contextlib.asynccontextmanager
    async def _engine(self, role, cache_bytes=0):
        settings, store = self._settings, self._world.connect()
        async with (
            self._bus(role) as bus,
            running_engine(settings, store, bus, PROCESS.get().system, cache_bytes) as engine,
        ):
            yield engine, bus

    async def _serve_runner(self, process, slots):
        api = ModelApi(self._world.model, PRICES, Tracing(), Catalog())
        async with self._engine("runner", STATE_CACHE_BYTES) as (engine, bus):
            own = RUNNER_SETTINGS.model_copy(update={"cache_refresh": self._world.keeps_warm})
            runner = Runner(self._settings, own, engine, bus, api, Unread(), slots)
            await runner.run(process.stop)

    async def _serve_executor(self, process, slots):
        settings, identity, lead = (
            self._settings,
            self._world.token(),
            agents.LEADS[process.version],
        )
        executor = ExecutorProcess(
            name=identity,
            registrations=Registrations(identity, [lead]),
            slots=slots,
            threads=agents.Threads(),
            rejections=Unread(),
            metrics=Unread(),
            tracing=Tracing(),
            budget=Budget(settings.in_flight_bytes),
            system=PROCESS.get().system,
        )
        async with contextlib.AsyncExitStack() as stack:
            pools = []
            for name, tools in tools_by_pool([lead], ()).items():
                bus = await stack.enter_async_context(self._bus("executor", subjects.inbox(name)))
                known = {k: t for k, t in tools.items() if not (process.is_0_1 and ":" in k[1])}
                pools.append(Pool(executor, bus, name, known, settings.lease_seconds))
            await together(*(pool.run(process.stop, settings.grace_seconds) for pool in pools))

    async def _serve_gateway(self, process, slots):
        """All of it but HTTP: people call its engine and its submitter."""
        settings = self._settings
        async with self._engine("gateway") as (engine, bus), Tasks() as tasks:
            store = engine.store
            reconciler = TopologyReconciler(settings, store, bus)
            tasks.spawn(reconciler.run())
            rpc = ExecutorRpcServer(bus, None, Unread(), engine.budget)
            await rpc.open(Registrar(settings, engine, reconciler.topology))
            submitter = Submitter(engine, GATEWAY_SETTINGS, settings.model, PRICES, Tracing())
            self.gateway = process, Gateway(engine, bus, submitter, GATEWAY_SETTINGS, process.stop)
            await process.stop.wait()

    def _tempt(self, process, odds=0.1):
        """Light a fuse, so that a fault strikes a few steps after something that matters."""
        world, dice = self._world, self._dice
        if not self._blows_left or dice.random() > odds:
            return
        kinds = [fault for fault in PROCESS_FAULTS + SERVER_FAULTS if fault in world.faults]
        kinds += ["freeze"] * 2 * ("freeze" in kinds)  # what a thawed process does is the subtlest
        victim = process if dice.random() < 0.7 else dice.choice(self._serving or [process])
        if kinds and not victim.fuse:
            self._blows_left -= 1
            victim.fuse = dice.choice((1, 1, 2, 3, dice.randint(4, 20)))
            victim.blow = functools.partial(self._strike, dice.choice(kinds), victim)

    def _strike(self, fault, process):
        world = self._world
        target = fault.partition("_")[0] if fault in SERVER_FAULTS else process
        name = getattr(target, "name", target)
        if target in self.troubled or process not in self._serving:
            return
        if world.strikes(fault, 1, name):
            self.troubled.add(target)
            seconds = self._dice.choice((0.1, 0.5, 1.6, 2.5)) * world.lease
            mend = self._break(fault, process, seconds)
            world.later(seconds, self._mend, target, name, mend)

    def _break(self, fault, process, seconds):
        """Do the damage, and return what undoes it."""
        world = self._world
        if fault == "freeze":
            process.halted = True
            return process.resume
        if fault in ("crash", "sigterm"):
            self._serving.remove(process)
            if fault == "crash":
                self._kill(process)
            process.stop.set()
            return lambda: self._start(process.role, self._successor(process))
        server = "nats" if "nats" in fault else "postgres"
        unreachable = process.cut_from if fault in PROCESS_FAULTS else world.down
        unreachable.add(server)
        if fault.startswith("nats"):
            world.broker.restart(empty=fault == "nats_comes_back_empty")
            self._notice_connections()
        elif fault == "cut_from_nats":
            # Neither end knows at once, and a short cut is never noticed.
            world.later(self._dice.random() * 2 * seconds, self._notice_connections)
        return lambda: unreachable.remove(server)

    def _successor(self, process):
        """A process comes back as the same version, unless a deploy has retired that."""
        version = (process.version, process.is_0_1)
        return version if version in self._versions else None

    def _mend(self, target, name, mend):
        self._world.note("mended", name)
        self.troubled.remove(target)
        mend()
        self._notice_connections()

    def _notice_connections(self):
        for process in self.everyone:
            for client in process.clients:
                client.set_connected("nats" not in self._world.down | process.cut_from)

    def _kill(self, process):
        process.halted = not self._world.loop.stopped
        for client in process.clients:
            client.is_connected, client.is_closed = False, True
