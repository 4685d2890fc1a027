"""For each integration, a scenario that puts a marker and three secrets in every place that takes content."""

import contextlib
import json

import mcp
import pytest
import sqlalchemy
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import StructuredTool
from langchain_core.vectorstores import InMemoryVectorStore
from llama_index.core import PromptTemplate, VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.core.tools import FunctionTool

import spanloom
from tests.support import anthropic_replies, cohere_replies, google_replies, mcp_server, openai_replies
from tests.support import langchain as lc
from tests.support import llama_index_parts as li
from tests.support.http import Script, json_reply
from tests.support.model_apis import APIS
from tests.support.modes import read_all
from tests.support.secrets import SECRETS

SCENARIOS = {}


class Plant:
    def __init__(self):
        self.places = set()

    def __call__(self, place):
        """Text for a place whose content is recorded when content is on."""
        self.places.add(place)
        return f"MARK_{place}_ {SECRETS}"

    def never(self):
        """Text for a place that is never recorded."""
        return f"MARK_never_ {SECRETS}"


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def chat_api(api):
    async def run(plant):
        for stream in (False, True):
            reply = api.reply(stream, plant(f"answer{stream:d}"))
            await api.ask(api.client(Script(reply)), stream, plant(f"question{stream:d}"))
        with pytest.raises(Exception, match="MARK"):
            await api.ask(api.client(Script(api.replies.refusal(400, plant("error")))))

    return run


SCENARIOS.update({type(api).__name__: chat_api(api) for api in APIS})


def schema(plant):
    return {"type": "object", "properties": {"q": {"type": "string", "description": plant("schema")}}}


def history(plant):
    """In the shape that OpenAI and Cohere share."""
    image = {"type": "image_url", "image_url": {"url": f"https://example.com/{plant('image')}"}}
    call = openai_replies.tool_call("c1", "look", q=plant("earlier_arguments"))
    function = {"name": "look", "description": plant("description"), "parameters": schema(plant)}
    messages = [
        {"role": "system", "content": plant("system")},
        {"role": "user", "content": [{"type": "text", "text": plant("question")}, image]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": plant("result")},
    ]
    return {"messages": messages, "tools": [{"type": "function", "function": function}]}


def looking(plant):
    return [openai_replies.tool_call("c2", "look", q=plant("arguments"))]


def function_call(plant, call_id="c2"):
    arguments = json.dumps({"q": plant("arguments")})
    return {"type": "function_call", "id": "fc", "call_id": call_id, "name": "look", "arguments": arguments}


@scenario
async def openai_everything(plant):
    client = openai_replies.client(Script(openai_replies.chat(tool_calls=looking(plant))))
    unrecorded = {"user": plant.never(), "metadata": {"a": plant.never()}, "extra_body": {"a": plant.never()}}
    options = {"model": "m", "stream": True, **unrecorded}
    await read_all(client.chat.completions.create(**history(plant), stop=[plant("stop")], **options))
    thought = {
        "type": "reasoning",
        "id": "r",
        "summary": [{"type": "summary_text", "text": plant("thought")}],
    }
    client = openai_replies.client(Script(openai_replies.responses(output=[thought, function_call(plant)])))
    remote = {
        "type": "mcp",
        "server_label": "s",
        "authorization": plant.never(),
        "headers": {"a": plant.never()},
    }
    result = {"type": "function_call_output", "call_id": "c1", "output": plant("result")}
    items = [function_call(plant, "c1"), result]
    await read_all(
        client.responses.create(input=items, instructions=plant("rules"), tools=[remote], **options)
    )
    openai_replies.client(Script(openai_replies.embeddings())).embeddings.create(
        model="m", input=[plant("text")]
    )


@scenario
async def anthropic_everything(plant):
    thought = {"type": "thinking", "thinking": plant("thought"), "signature": plant.never()}
    content = [thought, anthropic_replies.tool_use("c2", "look", q=plant("arguments"))]
    client = anthropic_replies.client(Script(anthropic_replies.messages(content=content)))
    result = {"type": "tool_result", "tool_use_id": "c1", "content": plant("result")}
    stream = client.messages.create(
        model="m",
        max_tokens=9,
        stream=True,
        system=plant("system"),
        stop_sequences=[plant("stop")],
        metadata={"user_id": plant.never()},
        tools=[{"name": "look", "description": plant("description"), "input_schema": schema(plant)}],
        messages=[
            {"role": "assistant", "content": [anthropic_replies.tool_use("c1", "look", q=plant("earlier"))]},
            {"role": "user", "content": [result, {"type": "text", "text": plant("question")}]},
        ],
    )
    await read_all(stream)


@scenario
async def google_everything(plant):
    parts = [
        {"text": plant("thought"), "thought": True},
        google_replies.function_call("c2", "look", q=plant("arguments")),
    ]
    client = google_replies.client(Script(google_replies.generated(parts=parts), google_replies.embeddings()))
    declared = {"name": "look", "description": plant("description"), "parameters_json_schema": schema(plant)}
    result = {"function_response": {"id": "c1", "name": "look", "response": {"a": plant("result")}}}
    client.models.generate_content(
        model="m",
        contents=[{"role": "user", "parts": [result, {"text": plant("question")}]}],
        config={
            "system_instruction": plant("system"),
            "stop_sequences": [plant("stop")],
            "tools": [{"function_declarations": [declared]}],
        },
    )
    client.models.embed_content(model="gemini-embedding-001", contents=[plant("text")])


@scenario
async def cohere_everything(plant):
    answer = json_reply(cohere_replies.message(plant("thought"), looking(plant)))
    client = cohere_replies.client(
        Script(answer, cohere_replies.rerank((0, 0.5)), cohere_replies.embeddings())
    )
    client.chat(model="m", **history(plant), stop_sequences=[plant("stop")])
    client.rerank(model="m", query=plant("query"), documents=[plant("chunk")])
    client.embed(model="m", texts=[plant("text")], input_type="search_query", embedding_types=["float"])


def tool_function(plant):
    def look(q: str) -> str:
        return plant("result")

    look.__doc__ = plant("description")
    return look


class First(BaseDocumentCompressor):
    def compress_documents(self, documents, query, callbacks=None):
        return documents[:1]


@scenario
async def langchain_chain(plant):
    pages = [Document("north " + plant("chunk"), id="d", metadata={"note": plant("chunk_metadata")})]
    retriever = InMemoryVectorStore.from_documents(pages, lc.Compass()).as_retriever()
    prompt = ChatPromptTemplate([("system", plant("template") + " {context}"), ("user", "{question}")])
    context = retriever | (lambda found: First().compress_documents(found, plant("query"))[0].page_content)
    model = lc.chat_model(openai_replies.chat(plant("answer")))
    chain = {"context": context, "question": RunnablePassthrough()} | prompt | model | StrOutputParser()
    await lc.run(chain, "astream", "north " + plant("question"))


@scenario
async def langgraph_agent(plant):
    ask, answer = openai_replies.chat(tool_calls=looking(plant)), openai_replies.chat(plant("answer"))
    helper = lc.agent(lc.chat_model(ask, answer), [StructuredTool.from_function(tool_function(plant))])

    def consult(state):
        return {
            "value": str(helper.invoke({"messages": [("user", plant("question"))]})["messages"][-1].content)
        }

    def fail(state):
        raise ValueError(plant("error"))

    with pytest.raises(ValueError, match="MARK"):
        lc.graph(consult, fail).invoke({"value": plant("state")})


@scenario
async def llama_index_query(plant):
    node = TextNode(id_="d", text=plant("chunk"), metadata={"note": plant("chunk_metadata")})
    engine = VectorStoreIndex([node], embed_model=li.LocalEmbedding()).as_query_engine(
        llm=li.openai_model(Script(openai_replies.chat(plant("answer")))),
        node_postprocessors=[li.Reverser()],
        text_qa_template=PromptTemplate(plant("template") + " {context_str} {query_str}"),
    )
    await engine.aquery(plant("question"))


@scenario
async def llama_index_agent(plant):
    workflow = pytest.importorskip("llama_index.core.agent.workflow")
    script = Script(openai_replies.chat(tool_calls=looking(plant)), openai_replies.chat(plant("answer")))
    tools = [FunctionTool.from_defaults(tool_function(plant))]
    agent = workflow.FunctionAgent(llm=li.openai_model(script), tools=tools, system_prompt=plant("system"))
    await agent.run(plant("question"))
    await li.before_end()


@scenario
async def openai_agents(plant):
    agents = pytest.importorskip("agents")
    agents.set_trace_processors([])  # The default processor uploads to OpenAI.
    replies = (
        openai_replies.responses(output=[function_call(plant)]),
        openai_replies.responses(plant("answer")),
    )
    model = agents.OpenAIResponsesModel("m", openai_replies.client(Script(*replies), True))
    tools = [agents.function_tool(tool_function(plant))]
    agent = agents.Agent("helper", instructions=plant("system"), model=model, tools=tools)
    await agents.Runner.run(agent, plant("question"))


@scenario
async def mcp_session(plant):
    server = mcp_server.Server("server", log_level="CRITICAL")

    @server.tool()
    def look(q: str) -> str:
        return plant("result")

    @server.tool()
    def fail(q: str) -> str:
        raise KeyError(q)

    if mcp_server.IS_V1:
        from mcp.shared.memory import create_connected_server_and_client_session

        manager = create_connected_server_and_client_session(server._mcp_server)
    else:
        manager = mcp.Client(server)
    async with manager as client:
        await client.call_tool("look", {"q": plant("arguments")})
        await client.call_tool("fail", {"q": plant("failing_arguments")})
        with contextlib.suppress(Exception):
            await client.read_resource("file:///MARK_uri_")


@scenario
async def sql(plant):
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as connection:
        statement = f"SELECT '{plant.never()}', :a /* {plant.never()} */ -- {plant.never()}"
        connection.execute(sqlalchemy.text(statement), {"a": plant.never()})
        with pytest.raises(sqlalchemy.exc.OperationalError):
            connection.execute(sqlalchemy.text(f"SELECT '{plant.never()}', :a FROM no"), {"a": plant.never()})
    engine.dispose()


@scenario
async def hand_written_agent(plant):
    tools = spanloom.instrument_tools({"look": tool_function(plant)})
    documents = [
        {"id": "d", "score": 1, "content": plant("chunk"), "metadata": {"a": plant("chunk_metadata")}}
    ]
    with spanloom.turn("helper", user=plant.never(), input=plant("question"), output=plant("answer")):
        tools["look"](plant("arguments"))
        with spanloom.retrieval(
            "kb", query=plant("query"), documents=documents, filters={"a": plant("filter")}
        ):
            pass
        with spanloom.rerank("m", query=plant("rerank"), input_documents=documents, documents=documents):
            pass
        with spanloom.prompt("p", template=plant("template"), variables={"a": plant("variable")}):
            pass
        with spanloom.guardrail("g", input=plant("checked"), reason=plant("reason")):
            pass
        with spanloom.tool("approve", approver=plant.never()):
            pass
        with contextlib.suppress(ValueError), spanloom.step("s", input={plant("key"): plant("value")}):
            raise ValueError(plant("error"))
        spanloom.score(spanloom.current_ref(), "s", 1, explanation=plant("explanation"), user=plant.never())
