"""The operations that an application can mark out. Each is a context manager and a decorator."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from opentelemetry.context import Context
from opentelemetry.trace import Link, NonRecordingSpan

from spanloom.api import handles
from spanloom.api.block import Block, BlockCall, current_runtime
from spanloom.api.references import referenced
from spanloom.kinds import tool as tool_rules
from spanloom.kinds.fingerprints import fingerprint
from spanloom.runtime import call_ids, merging
from spanloom.runtime.context import OPERATION_KEY, SPAN_KEY
from spanloom.runtime.identity import Identity
from spanloom.runtime.operation import Layer, Operation, current_context, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model import records
from spanloom_conventions.model.values import plain

_SIZE_ARGUMENTS = ("top_k", "top_n", "k", "n_results", "limit")
_FILTER_ARGUMENTS = ("filters", "filter", "where")


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _first(arguments: dict[str, Any], kind: Any) -> Any:
    return next((value for value in arguments.values() if isinstance(value, kind)), None)


def _size(arguments: dict[str, Any]) -> int | None:
    return next((arguments[name] for name in _SIZE_ARGUMENTS if type(arguments.get(name)) is int), None)


def _query(arguments: dict[str, Any]) -> str | None:
    return query if isinstance(query := arguments.get("query"), str) else _first(arguments, str)


class turn(Block[handles.TurnHandle]):
    """One user turn: the root of a trace, which carries its totals.

    `user` is stored as a keyed hash. `continue_from` and `follows` take a reference to a span: the first
    goes on in that trace, as a worker does, and the second links to it from a new one.
    """

    handle = handles.TurnHandle
    follows_futures = False  # A worker's future would keep the turn open during other users' jobs.

    def __init__(
        self,
        name: str | None = None,
        *,
        session: object = None,
        user: object = None,
        tenant: object = None,
        metadata: Mapping[str, object] | None = None,
        tags: Sequence[str] | None = None,
        continue_from: str | None = None,
        follows: str | None = None,
        **facts: Unpack[handles.TurnFacts],
    ) -> None:
        super().__init__(name, facts)
        self._session, self._user, self._tenant = session, user, tenant
        self._metadata, self._tags = metadata, [tags] if isinstance(tags, str) else tags
        self._continue_from, self._follows = continue_from, follows

    def start(self, runtime: Runtime, name: str | None, call: BlockCall | None) -> Operation[Any] | None:
        record = records.Agent(
            name=name,
            conversation_id=_text(self._session),
            tenant=_text(self._tenant),
            user_id=_text(self._user),
            metadata=plain(self._metadata) or None,
            tags=[str(tag) for tag in self._tags or ()] or None,
        )
        if call is not None:
            runtime.identities.read(record, call.arguments)
        parent = None
        if (ids := referenced(self._continue_from)) is not None:
            parent = Context({**current_context(), SPAN_KEY: NonRecordingSpan(ids), OPERATION_KEY: None})
        links = [Link(ids)] if (ids := referenced(self._follows)) is not None else []
        return runtime.start(record, parent, explicit=True, links=links)

    def read_arguments(self, arguments: dict[str, Any]) -> Mapping[str, object]:
        """Arguments that name the user, tenant or conversation are not part of the question."""
        identities = current_runtime().identities
        ids = {key for field in Identity._fields for key in identities.keys_for(field)}
        given = {name: value for name, value in arguments.items() if name not in ids}
        texts = [value for value in given.values() if isinstance(value, str)]
        return {"input": texts[0] if len(texts) == 1 else given or None}


class step(Block[handles.StepHandle]):
    """Any part of a turn that is worth a span of its own."""

    handle = handles.StepHandle

    def __init__(self, name: str | None = None, **facts: Unpack[handles.Facts]) -> None:
        super().__init__(name, facts)

    def start(self, runtime: Runtime, name: str | None, call: BlockCall | None) -> Operation[Any] | None:
        return runtime.start(records.Step(name=name))


class tool(Block[handles.ToolHandle]):
    """A tool call. Directly inside a framework's span for the same tool, it adds its facts to that one."""

    handle = handles.ToolHandle

    def __init__(self, name: str | None = None, **facts: Unpack[handles.ToolFacts]) -> None:
        super().__init__(name, facts)

    def already_open(self, name: str | None) -> Operation[Any] | None:
        running = BlockCall.current()
        return merging.same_tool_call(name, running if running and running.block is self else self)

    def start(self, runtime: Runtime, name: str | None, call: BlockCall | None) -> Operation[Any] | None:
        record = tool_rules.record(name)
        if call is None:
            record.declared = None  # A `with` block's name may be text that a model wrote.
        operation = runtime.start(record)
        if operation is not None:
            operation.call = self
            operation.record.call_id = call_ids.claim(operation, name) if name else None
            if call is not None and operation.wants_content:
                operation.record.description = call.function.description
        return operation

    def read_arguments(self, arguments: dict[str, Any]) -> Mapping[str, object]:
        return {"input": arguments}


class retrieval(Block[handles.RetrievalHandle]):
    """A search of one data source."""

    handle = handles.RetrievalHandle
    reads_defaults = True

    def __init__(self, data_source: str | None = None, **facts: Unpack[handles.RetrievalFacts]) -> None:
        super().__init__(data_source, facts)

    def start(self, runtime: Runtime, name: str | None, call: BlockCall | None) -> Operation[Any] | None:
        return runtime.start(records.Retrieval(data_source=name), layer=Layer.FRAMEWORK)

    def read_arguments(self, arguments: dict[str, Any]) -> Mapping[str, object]:
        keys = _first({name: arguments.get(name) for name in _FILTER_ARGUMENTS}, Mapping) or None
        return {"query": _query(arguments), "top_k": _size(arguments), "filters": keys}

    def read_result(self, operation: Operation[Any], result: Any) -> Mapping[str, object]:
        return {"documents": result}


class rerank(Block[handles.RerankHandle]):
    """A reordering of documents. A traced rerank client beneath fills in this span."""

    handle = handles.RerankHandle
    reads_defaults = True

    def __init__(self, model: str | None = None, **facts: Unpack[handles.RerankFacts]) -> None:
        super().__init__(model, facts)

    def start(self, runtime: Runtime, name: str | None, call: BlockCall | None) -> Operation[Any] | None:
        record = records.Rerank(request_model=name) if self.name else records.Rerank(name=name)
        return runtime.start(record, layer=Layer.FRAMEWORK)

    def read_arguments(self, arguments: dict[str, Any]) -> Mapping[str, object]:
        documents = _first(arguments, list | tuple)
        return {"query": _query(arguments), "top_n": _size(arguments), "input_documents": documents}

    def read_result(self, operation: Operation[Any], result: Any) -> Mapping[str, object]:
        return {"documents": result}


class prompt(Block[handles.StepHandle]):
    """Names the prompt of the model calls inside. With no version, a hash of the template is used."""

    handle = handles.StepHandle

    def __init__(
        self,
        name: str | None = None,
        *,
        version: str | int | None = None,
        template: str | None = None,
        variables: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(name, {})
        self._version = _text(version) or (None if template is None else fingerprint(template))
        self._template, self._variables = template, variables

    def start(self, runtime: Runtime, name: str | None, call: BlockCall | None) -> Operation[Any] | None:
        operation = runtime.start(records.Prompt(prompt_name=name, prompt_version=self._version))
        if operation is not None:
            operation.hand_to_models(**operation.record.present())
            if operation.wants_content:
                operation.record.prompt_template = _text(self._template)
                operation.record.prompt_variables = plain(self._variables)
        return operation


class attempt(Block[handles.StepHandle]):
    """One try of the enclosing operation. Give the id and number when tries run in different processes."""

    handle = handles.StepHandle

    def __init__(
        self, operation_id: str | None = None, *, number: int | None = None, **facts: Unpack[handles.Facts]
    ) -> None:
        super().__init__(None, facts)
        self._operation_id, self._number = _text(operation_id), number

    def start(self, runtime: Runtime, name: str | None, call: BlockCall | None) -> Operation[Any] | None:
        number, operation_id = self._number, self._operation_id
        if (outer := current_operation()) is not None:
            record = outer.record
            is_next = record.operation_id is not None and operation_id in (None, record.operation_id)
            number = number or (2 + (record.retry_count or 0) if is_next else 1)
            record.operation_id = operation_id = operation_id or record.operation_id or os.urandom(8).hex()
            record.retry_count = number - 1 or None
        return runtime.start(records.Attempt(attempt=number or 1, operation_id=operation_id))
