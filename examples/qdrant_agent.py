"""RAG with no framework and no tracing code: the OpenAI client, and Qdrant in its local mode.

`qdrant_agent.toml` names two functions. The trace then shows what became of each document.
"""

import company
from openai import OpenAI
from qdrant_client import QdrantClient, models

MAX_CONTEXT = 80  # characters: too few for both pages, as the trace shows

openai = OpenAI()
qdrant = QdrantClient(":memory:")


def embed(texts: list[str]) -> list[list[float]]:
    reply = openai.embeddings.create(model=company.EMBEDDING_MODEL, input=texts)
    return [item.embedding for item in reply.data]


def build_index() -> None:
    vectors = embed([page.text for page in company.DOCUMENTS])
    qdrant.create_collection(company.INDEX_NAME, models.VectorParams(size=len(vectors[0]), distance="Cosine"))
    points = [
        models.PointStruct(
            id=number,
            vector=vector,
            payload={"text": page.text, "source": f"{page.id}.md", "team": "finance"},
        )
        for number, (page, vector) in enumerate(zip(company.DOCUMENTS, vectors, strict=True), 1)
    ]
    qdrant.upsert(company.INDEX_NAME, points)


def rerank(query: str, texts: list[str], top_n: int) -> list[tuple[str, float]]:
    return sorted(((text, company.relevance(query, text)) for text in texts), key=lambda hit: -hit[1])[:top_n]


def answer(question: str) -> str:
    of_team = models.Filter(
        must=[models.FieldCondition(key="team", match=models.MatchValue(value="finance"))]
    )
    found = qdrant.query_points(
        company.INDEX_NAME, embed([question])[0], query_filter=of_team, limit=company.TOP_K
    )
    context = ""
    for text, _ in rerank(question, [point.payload["text"] for point in found.points], company.TOP_N):
        if len(context + text) <= MAX_CONTEXT:
            context += text
    messages = [{"role": "user", "content": f"Context: {context}\n\nQuestion: {question}"}]
    return (
        openai.chat.completions.create(model=company.CHAT_MODEL, messages=messages).choices[0].message.content
    )


if __name__ == "__main__":
    build_index()
    print(answer(company.QUESTION))
