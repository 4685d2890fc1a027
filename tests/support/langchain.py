"""LangChain models, stores and graphs for the tests."""

from typing import TypedDict

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

from tests.support import openai_replies as replies
from tests.support.http import Script, httpx_of
from tests.support.modes import done, read_all

CHAT = f"chat {replies.MODEL}"
THREAD = {"configurable": {"thread_id": "thread-7"}}
QUESTION = {"messages": [("user", "Weather?")]}


def connection(*answers):
    """Options for any of langchain-openai's classes."""
    script, httpx = answers[0] if isinstance(answers[0], Script) else Script(*answers), httpx_of("openai")
    clients = {"http_client": script.client(httpx), "http_async_client": script.client(httpx, True)}
    return {"base_url": replies.BASE_URL, "api_key": "test-key", "max_retries": 0, **clients}


def chat_model(*answers, **options):
    options = {"model": replies.MODEL, "stream_usage": True, "use_responses_api": False} | options
    return ChatOpenAI(**connection(*answers or [replies.chat()]) | options)


def calling(*calls):
    """A model that makes these tool calls, and answers once it has their results."""
    ask, answer = replies.chat(tool_calls=list(calls)), replies.chat()
    return chat_model(lambda body: (answer if body["messages"][-1]["role"] == "tool" else ask)(body))


class ChatLocal(BaseChatModel):
    """A model with no client beneath it."""

    model: str = "local-7b"
    temperature: float = 0.5

    @property
    def _llm_type(self):
        return "local"

    def _ending(self):
        usage = {"input_tokens": 12, "output_tokens": 3, "total_tokens": 15}
        return {
            "usage_metadata": usage | {"input_token_details": {"cache_read": 8}},
            "response_metadata": {"model_name": "local-7b-q4", "done_reason": "stop"},
        }

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=AIMessage("Sunny today.", **self._ending()))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        yield ChatGenerationChunk(message=AIMessageChunk("Sunny"))
        yield ChatGenerationChunk(message=AIMessageChunk(" today.", **self._ending()))


class Compass(Embeddings):
    def __init__(self):
        self.model = "compass"

    def embed_query(self, text):
        return [float("north" in text), float("east" in text)]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def store():
    texts = {"n": "north", "ne": "north east", "e": "east"}
    pages = [Document(text, id=name, metadata={"version": 2}) for name, text in texts.items()]
    return InMemoryVectorStore.from_documents(pages, Compass())


class State(TypedDict, total=False):
    value: str


def graph(*nodes, name="flow", checkpointer=None, **options):
    """The nodes in a row. Each is a function, or a name and a runnable."""
    builder, previous = StateGraph(State), START
    for node in nodes:
        label, action = node if isinstance(node, tuple) else (node.__name__, node)
        builder.add_node(label, action)
        builder.add_edge(previous, label)
        previous = label
    return builder.compile(name=name, checkpointer=checkpointer, **options)


def agent(model, tools, **options):
    try:
        from langchain.agents import create_agent
    except ImportError:
        from langgraph.prebuilt import create_react_agent as create_agent
    return create_agent(model, tools, name="helper", **options)


async def run(runnable, method, *arguments, **options):
    result = getattr(runnable, method)(*arguments, **options)
    return await (read_all(result) if "stream" in method else done(result))


def invoke(runnable, is_async, *arguments, **options):
    return run(runnable, "ainvoke" if is_async else "invoke", *arguments, **options)


METHODS = ["invoke", "ainvoke", "stream", "astream"]
