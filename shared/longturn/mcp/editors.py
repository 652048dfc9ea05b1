"""What VS Code and Cursor add to a file of servers: a workspace, and variables of their own."""

import os
import re
from pathlib import Path

from longturn.declare.errors import DefinitionError

_EDITOR_FOLDERS = (".vscode", ".cursor")
_VARIABLE = re.compile(r"\$\$\{|\$\{(?P<name>[^${}]+)\}")
_ONLY_IN_AN_EDITOR = ("command:", "config:", "workspaceFolder:")


class Project:
    """The project that a file of servers belongs to."""

    def __init__(self, file: Path, inputs: object) -> None:
        folder = Path(os.path.abspath(file)).parent
        in_editor_folder = folder.name in _EDITOR_FOLDERS
        # A file in the home directory serves whichever project is open.
        for_any_project = in_editor_folder and folder.parent == Path(os.path.expanduser("~"))
        self.is_project = in_editor_folder and not for_any_project
        self.is_cursor = folder.name == ".cursor"
        self.root = folder.parent if self.is_project else Path.cwd() if for_any_project else folder
        self._defaults = {
            each["id"]: each["default"]
            for each in (inputs if isinstance(inputs, list) else ())
            if isinstance(each, dict)
            and all(isinstance(each.get(key), str) for key in ("id", "default"))
        }

    def filled(self, text: str) -> str:
        """`text` with the editors' variables replaced. The environment's stay as they are."""
        return _VARIABLE.sub(self._input, _VARIABLE.sub(self._predefined, text))

    def path(self, text: str) -> str:
        """A project's relative paths start at its root, as in the editors."""
        if not self.is_project or text.startswith(("~", "$")):
            return text
        return os.path.join(_literal(str(self.root)), text)

    def _predefined(self, match: re.Match[str]) -> str:
        name = match["name"] or ""
        if name.startswith(_ONLY_IN_AN_EDITOR):
            raise DefinitionError(
                f"only an editor knows {match[0]}. Write its value, or a variable such as"
                " ${env:NAME}."
            )
        values = {
            "workspaceFolder": str(self.root),
            "workspaceRoot": str(self.root),
            "workspaceFolderBasename": self.root.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        return _literal(values[name]) if name in values and name not in os.environ else match[0]

    def _input(self, match: re.Match[str]) -> str:
        """Nobody can be asked, so the answer is in the environment, or is the input's default."""
        kind, _, name = (match["name"] or "").partition(":")
        if kind != "input" or not name or name.startswith("-"):
            return match[0]
        variable = "MCP_INPUT_" + re.sub("[^A-Z0-9]", "_", name.upper())
        if name in self._defaults and variable not in os.environ:
            return _VARIABLE.sub(self._predefined, self._defaults[name])
        return f"${{{variable}}}"


def _literal(text: str) -> str:
    return text.replace("${", "$${")
