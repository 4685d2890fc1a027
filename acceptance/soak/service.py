"""The LangChain example behind a web server, with no tracing code. It keeps nothing between turns."""

import company
from fastapi import FastAPI
from langchain_agent import build_agent

agent = build_agent()
app = FastAPI()


@app.post("/{conversation}")
async def answer(conversation: str) -> str:
    # Each question differs and holds an address, so that caches must evict and the redactor has work.
    question = f"{company.QUESTION} Reply to analyst-{conversation}@example.com."
    chunks = agent.astream(
        {"messages": [{"role": "user", "content": question}]},
        {"configurable": {"thread_id": conversation}},
        stream_mode="messages",
    )
    words = [chunk.text async for chunk, source in chunks if source["langgraph_node"] == "model"]
    agent.checkpointer.delete_thread(conversation)
    company.tickets.clear()
    return "".join(words)
