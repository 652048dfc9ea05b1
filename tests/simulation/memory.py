"""The tables of memory in memory, and the oracle of what agents remember and have loaded."""

from longturn.core.model.memory import File, Memory
from longturn_simulator import Call

NOTES, END = "notes", "END"
SKILL, SKILL_WORDS = "tidy-csv", "# Tidying a CSV file"


class Memories:
    def __init__(self):
        self.versions = {}
        self.files = {}  # by scope and path: the latest change, and the text

    def read(self, scope, path=""):
        stored = self.files.get(scope, {})
        files = {
            name: File(path=name, size=len(text.encode()), **_of(change))
            for name, (change, text) in sorted(stored.items())
        }
        text = stored[path][1] if path in stored else None
        return Memory(scope=scope, version=self.versions.get(scope, 0), files=files, text=text)

    def correct(self, edit):
        scope, change = edit.scope, edit.change
        if change.version != self.versions.get(scope, 0) + 1:
            return False
        self.versions[scope] = change.version
        files = self.files.setdefault(scope, {})
        if edit.text is not None:
            files[change.path] = change, edit.text
        for old, new in edit.moved.items():
            files[new] = change, files.pop(old)[1]
        for path in edit.deleted:
            del files[path]
        return True


def _of(change):
    return {name: getattr(change, name) for name in ("version", "job", "by", "at")}


def calls(tag):
    """Together they add `tag` to the notes, whether those exist or not, and read them."""
    path = {"path": f"/memories/{NOTES}"}
    given = [
        {"command": "create", "file_text": END},
        {"command": "str_replace", "old_str": END, "new_str": f"{tag} {END}"},
        {"command": "view"},
    ]
    return [Call("memory", each | path, id=f"toolu_{tag}{n}") for n, each in enumerate(given)]


class MemoryOracle:
    def __init__(self, world):
        self._world = world
        self._expected = {}  # by owner, what the results that the model got add up to
        self._loaded = set()

    def read(self, job, event):
        world, call = self._world, job.calls.get(event.get("call_id"))
        if event["type"] == "context.compacted" and job.id in self._loaded:
            world.require("skills", SKILL_WORDS in str(event["sent"]), f"{job.id} lost its skill")
            world.reach("a skill outlasts a summary")
        if event["type"] != "tool.completed" or event["is_error"]:
            return
        owner = job.events[0].get("owner", "")
        if call.tool == "load_skill":
            self._loaded.add(job.id)
        elif call.tool == "memory" and call.input["command"] == "create":
            world.require("memory", owner not in self._expected, f"{call} overwrote the notes")
            self._expected[owner] = END
        elif call.tool == "memory" and call.input["command"] == "str_replace":
            self._expected[owner] = self._expected[owner].replace(END, call.input["new_str"])

    def after_commit(self):
        stored = self._world.tables.memories.files
        found = {scope.owner: files[NOTES][1] for scope, files in stored.items()}
        self._world.require(
            "memory", found == self._expected, f"an edit is lost or doubled: {found}"
        )
