"""The models that the API serves, and what each refuses.

These facts come from Anthropic's documentation. They are kept apart from longturn's own model
table, so that a mistake in one is not hidden by the same mistake in the other.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from longturn_simulator.errors import Invalid
from longturn_simulator.schemas import Parameters
from longturn_simulator.wire import Json

COMPACTION_BETA = "compact-2026-09-04"
EFFORTS = ("low", "medium", "high", "xhigh", "max")
SMALLEST_THINKING_BUDGET = 1024
FIRST_WEB_TOOLS_IN_CODE = "20260209"


@dataclass(frozen=True)
class Model:
    """One model's rules. `snapshot` is the date in its full id, if that has one."""

    thinking: tuple[str, ...] = ("adaptive",)
    efforts: tuple[str, ...] = EFFORTS
    max_tokens: int = 128_000
    window: int = 1_000_000
    compaction: bool = True
    forced_tools: bool = True
    programmatic_calls: bool = True
    resumption: bool = True
    cache_minimum: int = 512
    snapshot: str = ""


_UNFORCED = Model(forced_tools=False)
_4_6 = Model(
    ("adaptive", "enabled"), ("low", "medium", "high", "max"), resumption=False, cache_minimum=1024
)
_4_5 = Model(
    ("enabled",), (), 64_000, 200_000, compaction=False, resumption=False, cache_minimum=4096
)

MODELS: Mapping[str, Model] = {
    "claude-opus-5-6": _UNFORCED,
    "claude-sonnet-5-6": _UNFORCED,
    "claude-fable-5-2": _UNFORCED,
    "claude-mythos-5-2": _UNFORCED,
    "claude-haiku-5-5": Model(),
    "claude-sonnet-5-5": _UNFORCED,
    "claude-opus-5-5": _UNFORCED,
    "claude-fable-5-1": _UNFORCED,
    "claude-mythos-5-1": _UNFORCED,
    "claude-opus-5": Model(),
    "claude-sonnet-5": Model(cache_minimum=1024),
    "claude-fable-5": Model(),
    "claude-mythos-5": Model(),
    "claude-opus-4-8": Model(cache_minimum=1024),
    "claude-opus-4-7": Model(resumption=False, cache_minimum=2048),
    "claude-sonnet-4-6": _4_6,
    "claude-opus-4-6": replace(_4_6, cache_minimum=4096),
    "claude-opus-4-5": replace(_4_5, efforts=("low", "medium", "high"), snapshot="20251101"),
    "claude-haiku-4-5": replace(_4_5, programmatic_calls=False, snapshot="20251001"),
}


def full_id(name: str, model: Model) -> str:
    return f"{name}-{model.snapshot}" if model.snapshot else name


def listed(model_id: str, models: Mapping[str, Model]) -> str | None:
    """The name in `models` that this id or alias stands for."""
    if model_id in models:
        return model_id
    return next((name for name, model in models.items() if full_id(name, model) == model_id), None)


def find(model_id: str, models: Mapping[str, Model]) -> Model:
    """An id that does not start with `claude` passes for a gateway's name of a recent model."""
    if name := listed(model_id, models):
        return models[name]
    if model_id.lower().startswith("claude"):
        raise Invalid(f"model: {model_id}", status=404)
    return Model()


def check(given: Parameters, body: Json, model: Model) -> None:
    """Refuse the parameters that this model does not take."""
    if "thinking" in body:
        _check_thinking(given, model)
    if (effort := given.output_config.effort) and not model.efforts:
        raise Invalid("This model does not support the effort parameter.")
    if effort and effort not in model.efforts:
        raise Invalid(f"This model does not support effort level '{effort}'.")
    if given.max_tokens > model.max_tokens:
        raise Invalid(
            f"max_tokens: {given.max_tokens} > {model.max_tokens}, which is the maximum allowed "
            f"number of output tokens for {given.model}"
        )
    if given.compaction and not model.compaction:
        raise Invalid(f"compaction: is not supported by {given.model}")
    if given.resumption.type == "enabled" and not model.resumption:
        raise Invalid(f"resumption: is not supported by {given.model}")
    if given.tool_choice.type in ("any", "tool") and not model.forced_tools:
        raise Invalid(f"tool_choice: `{given.tool_choice.type}` is not supported by {given.model}")
    if not model.programmatic_calls and any(map(runs_in_code, given.tools)):
        raise Invalid(
            f"'{given.model}' does not support programmatic tool calling. Set `allowed_callers` to "
            '["direct"] on its web tools.'
        )


def _check_thinking(given: Parameters, model: Model) -> None:
    kind, budget = given.thinking.type, given.thinking.budget_tokens
    if kind not in model.thinking:
        raise Invalid(f"thinking.type: {kind} thinking is not supported on this model")
    if (kind == "enabled") != (budget is not None):
        raise Invalid("thinking.budget_tokens: goes with `enabled` thinking, which requires it")
    if budget is not None and not SMALLEST_THINKING_BUDGET <= budget < given.max_tokens:
        raise Invalid(
            f"thinking.budget_tokens: must be at least {SMALLEST_THINKING_BUDGET}, and less than "
            "`max_tokens`"
        )


def runs_in_code(tool: Json) -> bool:
    """Whether this is a web tool that the model calls from code, in a container."""
    match = re.fullmatch(r"web_(?:search|fetch)_(\d{8})", str(tool.get("type")))
    recent = match is not None and match[1] >= FIRST_WEB_TOOLS_IN_CODE
    return recent and tool.get("allowed_callers") != ["direct"]


def describe(name: str, model: Model, betas: Collection[str]) -> Json:
    """The model as the Models API gives it."""

    def has(supported: object) -> Json:
        return {"supported": bool(supported)}

    types = {kind: has(kind in model.thinking) for kind in ("adaptive", "enabled")}
    capabilities = {
        "thinking": has(model.thinking) | {"types": types},
        "effort": has(model.efforts) | {level: has(level in model.efforts) for level in EFFORTS},
        "code_execution": has(model.programmatic_calls),
    }
    if COMPACTION_BETA in betas:
        capabilities["compaction"] = has(model.compaction) | {"summarize": has(model.compaction)}
    return {
        "type": "model",
        "id": full_id(name, model),
        "display_name": name,
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": model.window,
        "max_tokens": model.max_tokens,
        "capabilities": capabilities,
    }
