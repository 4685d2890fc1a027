"""A streaming route whose turn has the question and the answer, and not the frames that carry them.

From this directory:

    opentelemetry-instrument --traces_exporter spanloom uvicorn streaming_service:app
"""

import json

import openai
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

import spanloom

app, client = FastAPI(), openai.AsyncOpenAI()


class Question(BaseModel):
    text: str
    session: str
    user: str  # A real service takes this from its authentication.


@spanloom.turn("helpdesk")
async def answer(question: str, session_id: str | None = None, user_id: str | None = None):
    messages = [{"role": "user", "content": question}]
    async with await client.chat.completions.create(
        model="gpt-4o-mini", messages=messages, stream=True, stream_options={"include_usage": True}
    ) as chunks:
        async for chunk in chunks:
            if chunk.choices and (text := chunk.choices[0].delta.content):
                yield text


@app.post("/ask")
async def ask(asked: Question) -> StreamingResponse:
    texts = answer(asked.text, session_id=asked.session, user_id=asked.user)
    frames = (f"data: {json.dumps(text)}\n\n" async for text in texts)
    return StreamingResponse(frames, media_type="text/event-stream")
