"""A runner that is killed, frozen or told to stop."""

import pytest

from tests.processes.app import agent
from tests.support.waiting import until


@pytest.fixture
def start(stack, scene, deployment):
    """Start the services, and return the runner, which alone is a process."""

    async def start(**settings):
        runner = await deployment.add("runner", ready=False, **settings)
        await stack.add_gateway()
        await stack.add_executor(agent)
        await runner.ready()
        return runner

    return start


def causes(setbacks):
    return [(event["type"], event["data"]["cause"]) for event in setbacks]


async def test_a_runner_killed_while_it_drains_loses_only_its_own_turn(stack, scene, start):
    old = await start()
    writing, held = await scene.begin("charge"), await scene.begin("think")
    old.terminate()
    await until(old.is_draining)
    await stack.add_runner()
    later = await scene.begin("think")

    await old.kill()

    assert causes(await scene.finish(held)) == [("turn.retried", "lease_lost")]
    assert await scene.finish(writing, later) == []
    stored = [len(await stack.events(job, "turn.completed")) for job in (held, later, writing)]
    assert stored == [1, 1, 2]
    assert len(scene.effects("charge")) == 1


async def test_a_thawed_runner_cannot_store_a_turn_that_was_taken_over(stack, scene, start):
    frozen = await start()
    writing, job = await scene.begin("charge"), await scene.begin("think")
    frozen.freeze()
    await stack.add_runner()
    await until(lambda: scene.thoughts == 2)
    assert causes(await scene.finish(job, writing)) == [("turn.retried", "lease_lost")]
    log = await stack.events(job)

    frozen.thaw()  # to find the whole of its reply waiting

    frozen.terminate()
    assert await frozen.exited() == 0
    assert await stack.events(job) == log
    assert (await stack.job(job))["output"] == "Attempt 2."


async def test_on_sigterm_a_runner_finishes_its_turn_and_starts_no_other(stack, scene, start):
    runner = await start()
    job = await scene.begin("think")

    runner.terminate()

    await until(runner.is_draining)
    later = await stack.submit(input="think")
    assert await scene.finish(job) == []
    assert await runner.exited() == 0
    assert (scene.thoughts, (await stack.job(later))["status"]) == (1, "queued")


async def test_past_its_grace_a_runner_hands_its_turn_back(stack, scene, start):
    runner = await start(grace_seconds=0.1)
    job = await scene.begin("think")

    runner.terminate()

    assert await runner.exited() == 0
    await stack.add_runner()
    assert causes(await scene.finish(job)) == [("turn.retried", "shutdown")]
