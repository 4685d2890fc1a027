"""LangChain and LangGraph.

The few methods that all calls pass through are wrapped directly. A callback handler could not make a span
current, misses cancellations, and makes LangChain dispatch an event for every step and token.
"""

from spanloom.integrations.langchain import (
    approvals,
    batches,
    chains,
    graphs,
    models,
    nodes,
    prompts,
    rerankers,
    retries,
    retrievers,
    tools,
)

# A later hook on the same method lies outside an earlier one, so a fallback lies inside its workflow.
_PARTS = (retries, chains, batches, prompts, models, retrievers, rerankers, tools, graphs, nodes, approvals)
HOOKS = [hook for part in _PARTS for hook in part.HOOKS]
