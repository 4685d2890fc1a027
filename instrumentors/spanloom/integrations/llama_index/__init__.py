"""LlamaIndex: engines, agents, workflows, ingestion, models, retrievers, postprocessors and tools.

Methods are hooked directly. A dispatcher handler would hear of every private method too, and can neither
follow a stream nor keep a span current while one is read.
"""

from spanloom.integrations.llama_index import (
    engines,
    ingestion,
    memory,
    models,
    prompts,
    retrieval,
    steps,
    tools,
    workflows,
)

_PARTS = (engines, ingestion, models, prompts, retrieval, tools, workflows, steps, memory)
HOOKS = [hook for part in _PARTS for hook in part.HOOKS]
