"""Dry runs and dry forks among the real jobs, and the oracle of P13, which takes them over."""

from msgspec.json import decode

from longturn.core.model.inputs import SendMessage
from longturn.core.projections import fold
from longturn.engine.forking import Forking, ForkRequest
from longturn.engine.submissions import NotAccepted
from longturn_gateway.http.bodies import Submission
from tests.simulation.ledger import CallRecord, JobRecord

MARK = "dry-"  # in the id of each root, and in what the model is sent
READS = ("check", "build", "watch")  # those that need no approval
FORBIDDEN = (
    *("tool.started", "tool.uncertain", "tool.parked"),
    *("approval.requested", "question.asked", "memory.changed"),
)


class Experimenter:
    def __init__(self, world, act):
        self._world, self._dice, self._act = world, world.dice, act
        self._forks_left = 2
        world.on_event.append(self._react)
        rubric = self._dice.choice((None, "Be right."))
        body = Submission(agent="lead", input=f"{MARK}task", dry_run=True, rubric=rubric)
        act(self._dice.random(), lambda g: g.submitter.submit(f"{MARK}run", body, None, None))

    def _react(self, job_id, event):
        if not (self._forks_left and event["type"] == "turn.completed"):
            return
        self._forks_left -= 1
        asked = ForkRequest(
            id=f"{MARK}{self._forks_left}",
            turn=self._dice.randint(1, event["turn"]),
            by="someone",
            effort="low",  # which marks its requests before its message does
            redefine=self._dice.random() < 0.7,
            message=SendMessage(text=f"{MARK}fork"),
        )

        async def fork(gateway):
            engine = gateway.engine
            with engine.budget.share() as share:
                forking = Forking(engine, gateway.submitter.submissions, share)
                try:
                    await forking.fork(await engine.load(job_id), asked)
                except NotAccepted as refusal:
                    self._world.fail("fork", f"{job_id} cannot be forked: {refusal}")

        self._act(self._dice.random() * 3, fork)


class DryOracle:
    def __init__(self, world):
        self._world = world
        self._folded = {}

    def owns(self, job_id):
        head = self._world.tables.jobs.heads.get(job_id)
        return head is not None and head.root.startswith(MARK)

    def on_tool_start(self, tool, given, ctx):
        self._world.require("P13", tool in READS, f"the dry run {ctx.job_id} started {tool}")
        self._world.reach("a dry run reads")
        return CallRecord(JobRecord(ctx.job_id, []), ctx.call_id, tool, given, 0, 0, 0.0)

    def on_sent(self, message):
        *kind, job_id = message.subject.split(".")[:3]
        stored = kind == ["longturn", "events"] and self.owns(job_id)
        self._world.require("P13", not stored, f"a dry run was published on {message.subject}")

    def on_commit(self, process, job_id):
        world, tables = self._world, self._world.tables
        job = self._folded.get(job_id)
        for entry in tables.log.decisions[job_id][-1]:
            world.note(process.name, "stores", job_id, entry.seq, entry.line)
            world.counts[entry.type] += 1
            world.require("P13", entry.type not in FORBIDDEN, f"{job_id} has a {entry.type}")
            if how := decode(entry.line).get("dry"):
                world.reach(f"a dry call is {how}")
            if job:
                definition = tables.definitions.bodies[job.definition]
                job = fold.evolve(job, entry.event(), entry.at, definition)
            else:
                job = fold.begin(job_id, entry.event(), entry.at)
        self._folded[job_id] = job
        world.require("P5", job == tables.jobs.heads[job_id], f"{job_id} is not its log's fold")
        kinds = {row.kind for row in tables.work_queue.rows.values() if row.job == job_id}
        world.require("P13", not kinds & {"notice", "publish"}, f"{job_id} is to be announced")
        taken = any(each.job == job_id for each in tables.identities.rows.values())
        world.require("P13", not taken, f"{job_id} has taken an identity")
