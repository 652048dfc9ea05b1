"""What a model takes, and how much."""

from typing import Literal, get_args

from msgspec import Struct

from longturn.core.model.definition import Effort

EFFORTS: tuple[Effort, ...] = get_args(Effort)
# The capabilities that a cloud or a gateway can lack, whatever the model.
Feature = Literal["compaction", "memory_tool", "resumption", "tool_search"]


class Capabilities(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults are those of the newest models, and so the best guess for an unknown one."""

    thinking: Literal["adaptive", "budget", "none"] = "adaptive"
    efforts: tuple[Effort, ...] = EFFORTS
    max_output: int = 128_000
    window: int = 1_000_000
    compaction: bool = True  # the API writes summaries for it, and takes them back
    programmatic_calls: bool = True  # its code can call tools, as newer web search does
    memory_tool: bool = True  # it knows the API's type of that tool
    tool_search: bool = True
    resumption: bool = True  # the API can continue a reply that it has cut

    def effort_for(self, wanted: Effort) -> Effort | None:
        """The highest effort that it has up to `wanted`, or else its lowest."""
        had = [effort for effort in EFFORTS if effort in self.efforts]
        below = [effort for effort in had if EFFORTS.index(effort) <= EFFORTS.index(wanted)]
        return below[-1] if below else next(iter(had), None)

    @property
    def full_at(self) -> int:
        """The size of a context that leaves just enough room for a reply, or for a summary."""
        return max(self.window - self.max_output, self.window * 2 // 3)
