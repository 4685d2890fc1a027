"""Puts the context back after a `with` block. One in a generator may end late, or in another task."""

from __future__ import annotations

from contextvars import Token
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.context import Context, attach, detach, get_current

from spanloom.core.context import OPERATION_KEY, SPAN_KEY
from spanloom.core.operation import Operation

# Operations whose block has ended, but which some context may still hold as current, with what came before.
_stranded: WeakKeyDictionary[Operation[Any], Context] = WeakKeyDictionary()


def leave(operation: Operation[Any], token: Any, before: Context, error: BaseException | None) -> None:
    current: Any = get_current().get(OPERATION_KEY)
    # A dropped generator is closed in the middle of other work, which must stay current.
    while current is not None and current is not operation and not isinstance(error, GeneratorExit):
        current = current.parent
    if current is operation and _reset(token):
        drop_stranded()
    else:
        _stranded[operation] = before


def _reset(token: Any) -> bool:
    if not isinstance(token, Token):
        detach(token)
        return True
    try:
        token.var.reset(token)
    except ValueError:
        return False  # The block began in another task or thread.
    return True


def drop_stranded() -> None:
    """Otherwise a worker's later turns would all nest in an abandoned one, and take on its tenant."""
    while _stranded:
        context: dict[str, Any] = get_current()
        operation = context.get(OPERATION_KEY)
        if operation is None or operation not in _stranded or context.get(SPAN_KEY) is not operation.span:
            return
        others = {key: value for key, value in context.items() if key not in (OPERATION_KEY, SPAN_KEY)}
        attach(Context(_stranded[operation] | others))
