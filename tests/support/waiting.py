"""Wait for a condition, never for a length of time."""

import asyncio
import inspect

FIRST_PAUSE = 0.005
LONGEST_PAUSE = 0.1


async def until(condition, timeout=60):
    """Call `condition`, sync or async, until it returns something truthy, and return that."""
    __tracebackhide__ = True
    pause = FIRST_PAUSE
    outcome = "never returned"
    try:
        async with asyncio.timeout(timeout) as limit:
            while True:
                value = condition()
                if inspect.isawaitable(value):
                    value = await value
                if value:
                    return value
                outcome = f"last returned {value!r}"
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, LONGEST_PAUSE)
    except TimeoutError:
        if not limit.expired():
            raise
    raise AssertionError(f"After {timeout} s, this condition {outcome}:\n{_describe(condition)}")


def _describe(condition):
    try:
        return inspect.getsource(condition).strip()
    except (OSError, TypeError):
        return repr(condition)
