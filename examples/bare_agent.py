"""A hand-written agent on the bare OpenAI client, with no tracing code.

`bare_agent.toml` names its functions, and that gives it a root span and the whole tree.
"""

import json
from functools import cache

import company
from openai import OpenAI

client = OpenAI()


def embed(texts: list[str]) -> list[list[float]]:
    return [
        item.embedding for item in client.embeddings.create(model=company.EMBEDDING_MODEL, input=texts).data
    ]


@cache
def index() -> list[list[float]]:
    return embed([page.text for page in company.DOCUMENTS])


def retrieve(query: str, top_k: int) -> list[tuple[company.Page, float]]:
    (wanted,) = embed([query])
    scores = [sum(a * b for a, b in zip(wanted, vector, strict=True)) for vector in index()]
    return sorted(zip(company.DOCUMENTS, scores, strict=True), key=lambda hit: -hit[1])[:top_k]


def rerank(
    query: str, hits: list[tuple[company.Page, float]], top_n: int
) -> list[tuple[company.Page, float]]:
    rescored = [(page, company.relevance(query, page.text)) for page, _ in hits]
    return sorted(rescored, key=lambda hit: -hit[1])[:top_n]


def rewrite(query: str) -> str:
    messages = [{"role": "user", "content": company.REWRITE_PROMPT.format(query=query)}]
    return (
        client.chat.completions.create(model=company.CHAT_MODEL, messages=messages).choices[0].message.content
    )


def search_docs(query: str) -> str:
    """Search the finance team's documents."""
    query = rewrite(query)
    return "\n".join(page.text for page, _ in rerank(query, retrieve(query, company.TOP_K), company.TOP_N))


TOOLS = {"search_docs": search_docs, "run_sql": company.run_sql, "create_ticket": company.create_ticket}


def schema(name: str, function) -> dict:
    argument = "title" if name == "create_ticket" else "query"
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {
        "type": "function",
        "function": {"name": name, "description": function.__doc__, "parameters": parameters},
    }


def converse(question: str, tools: dict, max_rounds: int = 5) -> str:
    messages = [{"role": "system", "content": company.INSTRUCTIONS}, {"role": "user", "content": question}]
    for _ in range(max_rounds):
        with client.chat.completions.stream(
            model=company.CHAT_MODEL,
            messages=messages,
            tools=[schema(name, function) for name, function in tools.items()],
            stream_options={"include_usage": True},
        ) as stream:
            reply = stream.get_final_completion().choices[0].message
        if not reply.tool_calls:
            return reply.content
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": call.function.model_dump(include={"name", "arguments"}),
            }
            for call in reply.tool_calls
        ]
        messages.append({"role": "assistant", "tool_calls": calls})
        for call in reply.tool_calls:
            result = tools[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return "I could not finish."


def assistant(question: str) -> str:
    return converse(question, TOOLS)


if __name__ == "__main__":
    index()
    print(assistant(company.QUESTION))
