"""The fields that each part of a request may have. Rules that span fields live elsewhere."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from longturn_simulator.wire import Json

ToolName = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_-]{1,128}\Z")]
ToolUseId = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_-]+\Z")]
NonEmpty = Annotated[str, Meta(min_length=1)]
Effort = Literal["low", "medium", "high", "xhigh", "max"]


class StrictStruct(Struct, forbid_unknown_fields=True, frozen=True):
    """Refuses unknown fields, as the API does."""


class HasType(Struct):
    type: str


class CacheControl(StrictStruct, frozen=True):
    type: Literal["ephemeral"]
    ttl: Literal["5m", "1h"] = "5m"


class BlockBinding(StrictStruct, frozen=True):
    prefix_mismatch_behavior: Literal["error", "drop_block"] | None = None


class ThinkingConfig(StrictStruct, frozen=True):
    type: Literal["adaptive", "enabled"]
    budget_tokens: int | None = None
    display: Literal["summarized", "omitted", "updates", "titles"] | None = None
    block_binding: BlockBinding | None = None


class TaskBudget(StrictStruct, frozen=True):
    type: Literal["tokens"]
    total: Annotated[int, Meta(ge=20_000)]
    remaining: Annotated[int, Meta(ge=0)] | None = None


class Format(StrictStruct, frozen=True):
    type: Literal["json_schema"]
    schema: Json


class MessageOutputConfig(StrictStruct, frozen=True):
    effort: Effort | None = None


class OutputConfig(MessageOutputConfig, frozen=True):
    format: Format | None = None
    task_budget: TaskBudget | None = None


class ToolChoice(StrictStruct, frozen=True):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False


class Metadata(StrictStruct, frozen=True):
    user_id: Annotated[str, Meta(max_length=512)] | None = None


class CompactionConfig(StrictStruct, frozen=True):
    type: Literal["summarize"]
    instructions: str | None = None


class ResumptionConfig(StrictStruct, frozen=True):
    type: Literal["enabled", "disabled"]
    token: str | None = None


class Parameters(StrictStruct, frozen=True):
    model: NonEmpty
    max_tokens: Annotated[int, Meta(ge=0)]
    messages: Annotated[list[Any], Meta(min_length=1, max_length=100_000)]
    system: str | list[Json] = ""
    tools: list[Json] = []
    tool_choice: ToolChoice = ToolChoice()
    thinking: ThinkingConfig = ThinkingConfig("adaptive")
    output_config: OutputConfig = OutputConfig()
    cache_control: CacheControl | None = None
    compaction: CompactionConfig | None = None
    resumption: ResumptionConfig = ResumptionConfig("disabled")
    container: NonEmpty | None = None
    stop_sequences: list[NonEmpty] = []
    stream: bool = False
    metadata: Metadata | None = None
    inference_geo: str | None = None
    service_tier: Literal["auto", "standard_only"] = "auto"
    server_timeout_minutes: Annotated[int, Meta(ge=15, le=60)] | None = None


class CustomTool(StrictStruct, frozen=True):
    name: ToolName
    input_schema: Json
    type: Literal["custom"] | None = None
    description: str = ""
    strict: bool = False
    defer_loading: bool = False
    eager_input_streaming: bool | None = None
    input_examples: list[Json] = []
    allowed_callers: list[str] = []
    cache_control: CacheControl | None = None


class ServerTool(Struct):
    type: Annotated[str, Meta(pattern=r"^[a-z0-9_]+_\d{8}\Z")]
    name: ToolName
    cache_control: CacheControl | None = None


class Message(StrictStruct, frozen=True):
    role: Literal["user", "assistant"]
    content: str | list[Json]


class SystemMessage(StrictStruct, frozen=True):
    role: Literal["system"]
    content: str | list[Json] = []
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: MessageOutputConfig | None = None


class Cacheable(StrictStruct, kw_only=True, frozen=True):
    type: str
    cache_control: CacheControl | None = None


class TextBlock(Cacheable, frozen=True):
    text: str
    citations: list[Json] | None = None


class ImageBlock(Cacheable, frozen=True):
    source: Json


class DocumentBlock(Cacheable, frozen=True):
    source: Json
    title: NonEmpty | None = None
    context: NonEmpty | None = None
    citations: Json | None = None


class SearchResultBlock(Cacheable, frozen=True):
    source: str
    title: str
    content: list[TextBlock]
    citations: Json | None = None


class ToolUseBlock(Cacheable, frozen=True):
    id: ToolUseId
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    input: Json
    caller: Json | None = None
    toolset_name: str | None = None


class ToolResultBlock(Cacheable, frozen=True):
    tool_use_id: ToolUseId
    content: str | list[Json] = ""
    is_error: bool = False
    toolset_name: str | None = None


class ServerToolResultBlock(Struct):
    tool_use_id: ToolUseId
    content: Any


class CompactionBlock(Cacheable, frozen=True):
    content: NonEmpty | None = None
    signature: str | None = None
    encrypted_content: str | None = None
    tool_changes: list[Json] | None = None


class ThinkingBlock(StrictStruct, frozen=True):
    type: str
    thinking: str
    signature: str


class RedactedThinkingBlock(StrictStruct, frozen=True):
    type: str
    data: str


BLOCKS: dict[str, type[Struct]] = {
    "text": TextBlock,
    "image": ImageBlock,
    "document": DocumentBlock,
    "search_result": SearchResultBlock,
    "tool_use": ToolUseBlock,
    "server_tool_use": ToolUseBlock,
    "tool_result": ToolResultBlock,
    "compaction": CompactionBlock,
    "thinking": ThinkingBlock,
    "redacted_thinking": RedactedThinkingBlock,
}
