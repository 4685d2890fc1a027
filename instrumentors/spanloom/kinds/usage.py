"""Finds the token counts in a reply that a framework passes on in the words of an unknown provider."""

from __future__ import annotations

from typing import Any

from spanloom.formats.members import Json, count, obj

# Members that hold the counts, or hold another of these.
_HOLDERS = (
    "usage", "token_usage", "usage_metadata", "usageMetadata", "token_count", "tokens", "billed_units",
    "amazon-bedrock-invocationMetrics", "x_groq", "metadata", "meta",
)  # fmt: skip
_MAX_DEPTH = 3
# The names from here on are in lower case and without underscores, since providers differ in both.
_INPUT = ("prompttokens", "inputtokens", "prompttokencount", "inputtokencount", "promptevalcount")
_OUTPUT = (
    "completiontokens", "outputtokens", "candidatestokencount", "outputtokencount", "generatedtokencount",
    "evalcount",
)  # fmt: skip
_INPUT_DETAILS = ("prompttokensdetails", "inputtokensdetails")
_OUTPUT_DETAILS = ("completiontokensdetails", "outputtokensdetails")
_CACHED = ("cachedtokens", "cachedcontenttokencount", "numcachedtokens", "promptcachehittokens")


def find(reply: Any, depth: int = 0) -> dict[str, int]:
    """A record's usage fields, from a reply or its usage. A count that is zero or absent is left out."""
    members = obj(reply)
    for name in _HOLDERS if members and depth < _MAX_DEPTH else ():
        if name in members and (found := find(members[name], depth + 1)):
            return found
    return _counts(_folded(members)) if members else {}


def _folded(members: Any) -> Json:
    return {str(name).replace("_", "").lower(): value for name, value in obj(members).items() if value}


def _first(members: Json, *names: str) -> Any:
    return next((members[name] for name in names if name in members), None)


def _tokens(members: Json, *names: str) -> int:
    value = _first(members, *names)
    return count(int(value) if type(value) is float and value.is_integer() else value) or 0


def _counts(usage: Json) -> dict[str, int]:
    input_tokens, output_tokens = _tokens(usage, *_INPUT), _tokens(usage, *_OUTPUT)
    input_details = _folded(_first(usage, *_INPUT_DETAILS))
    output_details = _folded(_first(usage, *_OUTPUT_DETAILS))
    read = _tokens(usage, "cachereadinputtokens", "cachereadinputtokencount")
    written = _tokens(usage, "cachecreationinputtokens", "cachewriteinputtokens", "cachewriteinputtokencount")
    # Anthropic and Bedrock count cached tokens apart from the input. OpenAI's prompt tokens include them.
    if "prompttokens" not in usage:
        input_tokens += read + written + _tokens(usage, "tooluseprompttokencount")
    thoughts = _tokens(usage, "thoughtstokencount")
    reasoning = thoughts or _tokens(usage | output_details, "reasoningtokens")
    # Google counts reasoning apart from the output. So does xAI, where only the total shows it.
    if thoughts or _tokens(usage, "totaltokens") == input_tokens + output_tokens + reasoning:
        output_tokens += reasoning
    fields = {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cache_read_tokens": read or _tokens(usage | input_details, *_CACHED),
        "cache_write_tokens": written,
        "reasoning_tokens": reasoning,
        "audio_input_tokens": _tokens(input_details, "audiotokens"),
        "audio_output_tokens": _tokens(output_details, "audiotokens"),
    }
    return {field: amount for field, amount in fields.items() if amount}
