"""A peer's process: `worker MODULE ADDRESS [VARIANT]`. It runs each load on its stdin."""

import asyncio
import importlib
import json
import sys

import uvloop

from benchmarks.speed.load import Load


async def main(module: str, *arguments: str) -> None:
    async with importlib.import_module(f"benchmarks.speed.{module}").started(*arguments) as run:
        print("ready", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            await Load(**json.loads(line)).drive(run)
            print("done", flush=True)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
