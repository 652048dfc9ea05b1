"""The methods of `AsyncClient` for what agents remember."""

from longturn.client.transport import Transport, api_path, decode
from longturn.views import Memory, MemoryFile


class MemoryMethods:
    _transport: Transport

    async def memory(self, agent: str, *, owner: str | None = None) -> Memory:
        """The files that an agent keeps for an owner, or for the jobs that have none."""
        return await self._transport.get(Memory, api_path("agents", agent, "memory"), owner=owner)

    async def read_memory(self, agent: str, path: str, *, owner: str | None = None) -> MemoryFile:
        """One of those files, with its text."""
        return await self._transport.get(MemoryFile, _file(agent, path), owner=owner)

    async def write_memory(
        self,
        agent: str,
        path: str,
        text: str,
        *,
        owner: str | None = None,
        version: int | None = None,
    ) -> MemoryFile:
        """Create or replace a file.

        With `version`, only if the file is still at that version. With 0, only if there is none.
        """
        body = {"text": text, "version": version}
        return decode(
            MemoryFile,
            await self._transport.send(
                "PUT", _file(agent, path), query={"owner": owner}, body=body
            ),
        )

    async def delete_memory(self, agent: str, path: str, *, owner: str | None = None) -> None:
        """Delete a file, or a directory with all its files."""
        await self._transport.send(
            "DELETE", _file(agent, path), query={"owner": owner}, if_repeated="file_not_found"
        )


def _file(agent: str, path: str) -> str:
    return api_path("agents", agent, "memory", path)
