"""LangGraph's model-and-tools graph on its Postgres saver, at its default durability."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any, TypedDict

from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage, SystemMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.speed.tools import TOOLS
from benchmarks.speed.with_nothing import Run


def extend(messages: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return [*messages, *(message for write in writes for message in write)]


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(extend)]


def build(state: type) -> StateGraph:
    tools = list(TOOLS.values())
    model = ChatAnthropic(model="claude-fable-5", max_tokens=64_000, streaming=True)
    bound = model.bind_tools(tools)

    async def ask(state: dict[str, Any]) -> dict[str, Any]:
        return {"messages": [await bound.ainvoke([SystemMessage("Help."), *state["messages"]])]}

    graph = StateGraph(state).add_node("ask", ask).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "ask").add_edge("tools", "ask")
    return graph.add_conditional_edges("ask", tools_condition)


@contextlib.asynccontextmanager
async def started(database_url: str, variant: str = "") -> AsyncIterator[Run]:
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(database_url, max_size=20, kwargs=options) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        graph = build(DeltaState if variant == "delta" else MessagesState).compile(saver)

        async def run(job_id: str, task: str, resume: bool) -> None:
            config = {"configurable": {"thread_id": job_id}, "recursion_limit": 10_000}
            await graph.ainvoke(None if resume else {"messages": [HumanMessage(task)]}, config)

        yield run
