"""All that an integration needs, ours or anyone's. docs/extending.md is the guide.

Readers of providers' wire formats are in `spanloom.formats`, which is public too.
"""

from spanloom.diagnostics import guarded as guarded
from spanloom.diagnostics import warn_once as warn_once
from spanloom.formats.members import Endpoint as Endpoint
from spanloom.formats.openai.endpoints import OPENAI_ENDPOINTS as OPENAI_ENDPOINTS
from spanloom.http.hosts import origin_of as origin_of
from spanloom.http.model_request import ModelRequest as ModelRequest
from spanloom.http.model_request import load_prices as load_prices
from spanloom.http.stainless import Stainless as Stainless
from spanloom.http.streams import ChunkClock as ChunkClock
from spanloom.integration import Installer as Installer
from spanloom.integration import Integration as Integration
from spanloom.integration import Library as Library
from spanloom.kinds import tool as tool
from spanloom.patching.calls import Args as Args
from spanloom.patching.calls import CallObserver as CallObserver
from spanloom.patching.calls import Kwargs as Kwargs
from spanloom.patching.calls import follow as follow
from spanloom.patching.calls import observing as observing
from spanloom.patching.inspection import Framework as Framework
from spanloom.patching.patcher import Patcher as Patcher
from spanloom.runtime.context import is_suppressed as is_suppressed
from spanloom.runtime.failures import ABANDONED as ABANDONED
from spanloom.runtime.failures import CANCELLED as CANCELLED
from spanloom.runtime.failures import PAUSED as PAUSED
from spanloom.runtime.failures import ControlFlow as ControlFlow
from spanloom.runtime.failures import type_name as type_name
from spanloom.runtime.hooks import Call as Call
from spanloom.runtime.hooks import Hook as Hook
from spanloom.runtime.hooks import Invocation as Invocation
from spanloom.runtime.hooks import Listener as Listener
from spanloom.runtime.merging import try_again as try_again
from spanloom.runtime.merging import was_billed as was_billed
from spanloom.runtime.operation import Layer as Layer
from spanloom.runtime.operation import Operation as Operation
from spanloom.runtime.operation import current_context as current_context
from spanloom.runtime.operation import current_operation as current_operation
from spanloom.runtime.runtime import Runtime as Runtime
from spanloom_conventions.model import messages as messages
from spanloom_conventions.model.providers import provider_named as provider_named
from spanloom_conventions.model.records import Agent as Agent
from spanloom_conventions.model.records import Embeddings as Embeddings
from spanloom_conventions.model.records import Guardrail as Guardrail
from spanloom_conventions.model.records import Inference as Inference
from spanloom_conventions.model.records import Prompt as Prompt
from spanloom_conventions.model.records import Record as Record
from spanloom_conventions.model.records import Rerank as Rerank
from spanloom_conventions.model.records import Retrieval as Retrieval
from spanloom_conventions.model.records import Run as Run
from spanloom_conventions.model.records import Sql as Sql
from spanloom_conventions.model.records import Step as Step
from spanloom_conventions.model.records import Tool as Tool
from spanloom_conventions.model.records import Workflow as Workflow
from spanloom_conventions.model.values import plain as plain
