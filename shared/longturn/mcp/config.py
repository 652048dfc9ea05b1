"""The `mcpServers` file that MCP clients share."""

import json
import logging
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from longturn.declare.errors import DefinitionError, declaring
from longturn.mcp.editors import Project
from longturn.mcp.jsonfile import read_json
from longturn.mcp.server import MCPServer

if TYPE_CHECKING:
    import httpx2

log = logging.getLogger(__name__)

_STDIO_KEYS = {"command", "args", "env", "envFile", "env_file", "cwd"}
_HTTP_KEYS = {"url", "headers"}
_QUIET_KEYS = {"type", "disabled", "description", "gallery", "version"}
_PROGRAM_AND_ARGUMENTS = re.compile(r"[\w.-]+ ")
_TYPES = ("stdio", "http", "streamable-http", "streamable_http", "streamableHttp")


class _NoSuchServer(DefinitionError, KeyError):
    __str__ = DefinitionError.__str__  # A KeyError's text would be put in quotes.


class _Servers(Mapping[str, MCPServer]):
    """Checks an entry when it is asked for, since the others may be meant for other clients."""

    def __init__(
        self,
        path: Path,
        entries: dict[str, Any],
        workspace: Project,
        auth: Mapping[str, "httpx2.Auth"],
    ) -> None:
        self._path = path
        self._entries = entries
        self._workspace = workspace
        self._auth = dict(auth)
        self._servers: dict[str, MCPServer] = {}

    def __getitem__(self, name: str) -> MCPServer:
        if name not in self._entries:
            has = f"Choose from: {', '.join(self)}." if self else "It has none."
            raise _NoSuchServer(f"{self._path} has no enabled server named {name!r}. {has}")
        if name not in self._servers:
            with declaring(str(self._path)):
                keywords = _keywords(name, self._entries[name], self._workspace)
                self._servers[name] = MCPServer(name, **keywords, auth=self._auth.get(name))
        return self._servers[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def servers(
    path: str | os.PathLike[str], *, auth: Mapping[str, "httpx2.Auth"] | None = None
) -> Mapping[str, MCPServer]:
    """The servers in an MCP client's JSON file, by name. None is started or contacted.

    Args:
        path: The file, such as `.mcp.json`, `.vscode/mcp.json` or `.cursor/mcp.json`.
        auth: The `auth` of HTTP servers, by their names.
    """
    file = Path(path).expanduser()
    entries, inputs = _read(file)
    if not isinstance(auth, Mapping | None):
        raise DefinitionError('`auth` must map servers\' names to their auth, as in {"NAME": ...}.')
    if unknown := [name for name in auth or () if name not in entries]:
        raise DefinitionError(f"`auth` names {unknown[0]!r}, which is not a server in {file}.")
    enabled = {name: entry for name, entry in entries.items() if not _is_disabled(entry)}
    return _Servers(file, enabled, Project(file, inputs), auth or {})


def _read(file: Path) -> tuple[dict[str, Any], object]:
    """The file's entries, and the `inputs` that VS Code would ask for."""
    match read_json(file):
        case (
            {"mcpServers": dict(entries), **rest}
            | {"servers": dict(entries), **rest}
            | {"mcp": {"servers": dict(entries), **rest}}  # VS Code's settings.json
        ):
            return entries, rest.get("inputs")
    raise DefinitionError(
        f'{file} lists no servers. It should look like {{"mcpServers": {{"NAME": {{"command":'
        ' "..."}}}.'
    )


def _is_disabled(entry: object) -> bool:
    return isinstance(entry, dict) and entry.get("disabled") is True


def _keywords(name: str, entry: object, workspace: Project) -> dict[str, Any]:
    """The keywords of `MCPServer` that an entry stands for."""
    if not isinstance(entry, dict):
        raise DefinitionError(f"MCP server {name} must be an object with a `command` or a `url`.")
    given = {key: value for key, value in entry.items() if value is not None}
    if given.get("type", "stdio") not in _TYPES:
        raise DefinitionError(
            f"MCP server {name} has the type {given['type']!r}, which is not supported. Use"
            ' "stdio", or "http" with the URL of its streamable HTTP endpoint.'
        )
    known = (_STDIO_KEYS if "command" in given else set()) | _HTTP_KEYS | {"start_timeout"}
    if ignored := sorted(given.keys() - known - _QUIET_KEYS):
        log.warning("mcp_keys_ignored", extra={"server": name, "keys": ignored})
    with declaring(f"MCP server {name}"):
        keywords = {key: _filled(given[key], workspace) for key in given.keys() & known}
        return _for_stdio(keywords, workspace) if "command" in keywords else keywords


def _for_stdio(keywords: dict[str, Any], workspace: Project) -> dict[str, Any]:
    if "envFile" in keywords:
        keywords["env_file"] = keywords.pop("envFile")
    if workspace.is_project:
        keywords.setdefault("cwd", ".")
    for key in ("cwd", "env_file"):
        if isinstance(keywords.get(key), str):
            keywords[key] = workspace.path(keywords[key])
    # Cursor's links for installing a server write the whole command line as its `command`.
    line = keywords["command"]
    is_line = isinstance(line, str) and _PROGRAM_AND_ARGUMENTS.match(line)
    if workspace.is_cursor and is_line and not keywords.get("args"):
        try:
            keywords["command"], *keywords["args"] = shlex.split(line)
        except ValueError as error:
            raise DefinitionError(f"its `command` cannot be split: {error}. Use `args`.") from None
    return keywords


def _filled(value: object, workspace: Project) -> object:
    """Also converts numbers and booleans in lists and objects, since people leave quotes off."""

    def text(item: object) -> object:
        if isinstance(item, str):
            return workspace.filled(item)
        return json.dumps(item) if isinstance(item, int | float) else item

    if isinstance(value, dict):
        return {name: text(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(text, value))
    return text(value) if isinstance(value, str) else value
