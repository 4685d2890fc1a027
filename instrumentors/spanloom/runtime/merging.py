"""One span and one bill for each real operation, however many libraries see it.

A framework opens the span. A client beneath it, or another framework's model, gets a `MergedCall` and not a
span of its own, and what it recorded goes into the framework's record when that ends.
"""

from __future__ import annotations

import re
from threading import RLock
from time import time_ns
from typing import Any, Self, TypeVar, cast

from opentelemetry.context import Context

from spanloom import finishing
from spanloom.runtime import recent_calls
from spanloom.runtime.lazy_span import LazySpan
from spanloom.runtime.operation import Layer, Operation, current_operation
from spanloom_conventions.model.records import (
    Embeddings,
    Inference,
    ModelCall,
    Record,
    Rerank,
    Retrieval,
    Tool,
)

R = TypeVar("R", bound=Record)

# The kinds that merge. A retriever or reranker inside another is a part of it, and keeps its own span.
_MERGING_KINDS: dict[Layer, tuple[type[Record], ...]] = {
    Layer.CLIENT: (Inference, Embeddings, Rerank, Retrieval),
    Layer.FRAMEWORK: (Inference, Embeddings),
}
_NEVER_MERGED = ("error_frames", "ended_early")
# When the inner call raises, the framework decides whether that is the outcome.
_LEFT_OUT_AFTER_EXCEPTION = ("error_type", "error_message")
_SUMMED_OVER_BATCHES = ("input_tokens", "billed_usd", "input_count", "texts")
_SEPARATORS = re.compile(r"[\W_]+")


class MergedCall(Operation[R]):
    """Works as an operation does, but has no span of its own. Its record goes to the operation above."""

    parent: Operation[Any]

    @classmethod
    def inside(cls, outer: Operation[Any], record: R, context: Context, layer: Layer) -> Self:
        shared = outer.runtime, outer.span, outer, context, outer.scope, outer.policy_at_start
        call = outer.merged_call = cls(record, *shared, time_ns(), layer, outer.memo)
        call.recording, call.observed, call.wants_content = (
            outer.recording,
            outer.observed,
            outer.wants_content,
        )
        return call

    def begin_attempt(self) -> None:
        self.parent.begin_attempt()

    def attempt_failed(self, error: BaseException | str, end_time: int | None = None) -> None:
        self.parent.attempt_failed(error, end_time)

    def _close(self, end_time: int) -> None:
        if self.merged_call is not None:
            self.merged_call.end(early=self.record.ended_early)
            self.merged_call = None
        _take_merged_fields(self)
        recent_calls.expect(self, end_time)
        span: object = self.span
        if type(span) is LazySpan:  # Noting the call asks for the trace id, which would start the span.
            finishing.put(recent_calls.note, self, end_time)
        else:
            recent_calls.note(self, end_time)
        record, outer = self.record, self.parent
        fields = record.present()
        if record.operation != outer.record.operation:
            fields["operation"] = record.operation  # A chat model may answer a request for a completion.
        for name in _NEVER_MERGED + (_LEFT_OUT_AFTER_EXCEPTION if record.error_frames is not None else ()):
            fields.pop(name, None)
        for name in ("input_count", "texts") if record.error_type else ():
            fields.pop(name, None)  # The next try sends them again.
        if not _is_batch(record):
            outer.merged_fields = fields
            return
        # Batches can end on several threads at once.
        with outer.memo.setdefault(__name__, RLock()):
            earlier = outer.merged_fields or {}
            for name in earlier.keys() & _SUMMED_OVER_BATCHES:
                fields[name] = earlier[name] + fields[name] if name in fields else earlier[name]
            outer.merged_fields = fields


def merge(outer: Operation[Any], record: R, context: Context, layer: Layer) -> MergedCall[R] | None:
    """A place in the outer operation's span, or None if this is a separate call that needs its own."""
    if isinstance(record, Tool):
        return cast("MergedCall[R] | None", _merge_tool_call(outer, record, context))
    if outer.layer is not Layer.FRAMEWORK or outer.ended:
        return None
    if type(outer.record) is not type(record) or type(record) not in _MERGING_KINDS[layer]:
        return None
    previous = outer.merged_call
    if previous is not None:
        if previous.ended and previous.record.error_type:
            outer.attempt_failed(previous.record.error_type)
        elif not _is_batch(record) or previous.record.request_model != getattr(record, "request_model", None):
            return None
    return MergedCall.inside(outer, record, context, layer)


def _is_batch(record: Record) -> bool:
    """A framework splits one embedding job into several requests."""
    return isinstance(record, Embeddings)


class _MergedToolCall(MergedCall[Tool]):
    """The framework records the arguments and the result, but may not notice that the tool failed."""

    def _close(self, end_time: int) -> None:
        sent, tool = self.record, self.parent.record
        tool.mcp_method, tool.mcp_protocol_version = sent.mcp_method, sent.mcp_protocol_version
        tool.declared, tool.error_text = tool.declared or sent.declared, sent.error_text
        tool.error_type = tool.error_type or sent.error_type


def _merge_tool_call(outer: Operation[Any], sent: Tool, context: Context) -> MergedCall[Tool] | None:
    """An MCP client's call shares the span of a tool that is this very call, and not of one that uses it."""
    tool, previous = outer.record, outer.merged_call
    if not _is_mcp(sent) or type(tool) is not Tool or _is_mcp(tool) or outer.ended:
        return None
    # Frameworks put the server's name in front, and replace characters that a model cannot use.
    if tool.mcp_method is None and not _words(tool.name).endswith(_words(sent.name)):
        return None
    if previous is not None:
        if previous.record.name != sent.name or not previous.ended:
            return None
        if previous.record.error_type:
            outer.attempt_failed(previous.record.error_type)
            tool.error_type = None
        elif not previous.record.ended_early:
            return None
    call = _MergedToolCall.inside(outer, sent, context, Layer.CLIENT)
    call.wants_content = False
    return call


def _is_mcp(record: Tool) -> bool:
    return record.tool_type == "extension"


def _words(name: str | None) -> str:
    return _SEPARATORS.sub("_", f"_{name}")


def same_tool_call(name: str | None, caller: object) -> Operation[Tool] | None:
    """The framework's span for the tool that the API's `tool` is about to trace, if it has one."""
    outer = current_operation()
    if outer is None or outer.ended or type(outer.record) is not Tool:
        return None
    # A tool that calls itself is two calls.
    return outer if outer.call is not caller and name in (None, outer.record.name) else None


def try_again(operation: Operation[Any], error: BaseException, failed_at: int | None = None) -> None:
    """The framework repeats a failed call in the same span, which the next try fills in afresh."""
    operation.attempt_failed(error, failed_at)
    operation.merged_call = operation.merged_fields = None


def was_billed(operation: Operation[Any]) -> bool:
    """Whether the client beneath has reported usage. Another try then needs another span."""
    return "input_tokens" in (operation.merged_fields or ())


def complete(operation: Operation[Any]) -> None:
    """Bring what the layers beneath recorded into a finished operation's record."""
    _take_merged_fields(operation)
    record = operation.record
    if operation.parent is not None and isinstance(record, ModelCall):
        for outer in operation.ancestors():
            if type(outer.record) is type(record):
                outer.billed_below = outer.billed_below or not outer.ended
                if not isinstance(outer, MergedCall):
                    break


def _take_merged_fields(operation: Operation[Any]) -> None:
    if operation.merged_fields is None and not operation.billed_below:
        return
    record, inner = operation.record, operation.merged_fields or {}
    # Each request's usage is on one span only, and the client's account of it beats the framework's.
    if operation.billed_below or not record.usage_fields.isdisjoint(inner):
        for name in record.usage_fields.intersection(vars(record)):
            delattr(record, name)
    if isinstance(record, Retrieval):
        inner = _from_store(record, inner)
    own = vars(record)
    # The framework knows better whose call it is, and a rerank client knows documents only by position.
    preferred = own if isinstance(record, Retrieval) else (*record.inherited_fields, *record.document_fields)
    kept = {name: own[name] for name in preferred if own.get(name) is not None}
    own |= inner | kept


def _from_store(search: Retrieval, inner: dict[str, Any]) -> dict[str, Any]:
    """Give a retriever the collection and scores of the store beneath. Returns the store's other fields."""
    fields = dict(inner)
    collection = fields.pop("data_source", None)
    if not fields.pop("is_unnamed", None) and collection not in (None, search.data_source):
        setattr(search, "data_source" if search.is_unnamed else "collection", collection)
    if search.documents is None:
        return fields
    scores = {
        each["id"]: each["score"] for each in inner.get("documents", ()) if each.keys() >= {"id", "score"}
    }
    if not any("score" in each for each in search.documents):
        for document in search.documents:
            if document.get("id") in scores:
                document["score"] = scores[document["id"]]
    # Many frameworks turn a distance into a similarity.
    own = {each["score"] for each in search.documents if "score" in each}
    if not own or not own.issubset(each.get("score") for each in inner.get("documents", ())):
        fields.pop("score_is_distance", None)
    return fields


def is_duplicate(operation: Operation[Any]) -> bool:
    """Totals and metrics leave it out: another span stands for the same work, or none was done."""
    record = operation.record
    if isinstance(record, Tool):
        return bool(record.served and operation.parent is not None)
    if isinstance(record, Inference) and record.cache_hit:
        return True
    return operation.billed_below and operation.merged_fields is None
