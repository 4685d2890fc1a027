"""A made-up search client, which stands in for the library that you want to trace."""

from typing import NamedTuple


class Hit(NamedTuple):
    id: str
    score: float
    text: str


class Index:
    def __init__(self, name: str, texts: dict[str, str]) -> None:
        self.name, self._texts = name, texts

    def search(self, query: str, limit: int = 5) -> list[Hit]:
        if not (words := set(query.split())):
            raise ValueError("the query is empty")
        hits = [
            Hit(key, len(words & set(text.split())) / len(words), text) for key, text in self._texts.items()
        ]
        return sorted(hits, key=lambda hit: -hit.score)[:limit]

    async def asearch(self, query: str, limit: int = 5) -> list[Hit]:
        return self.search(query, limit)
