"""OpenInference's span attributes that no record field holds. A translation keeps them as they are."""

from __future__ import annotations

_BY_REASON = {
    "GenAI has no decision spans": (
        "decision.model_name decision.provider decision.request.model_name decision.response.model_name "
        "decision.system decision.token_count.input decision.token_count.output"
    ),
    "Only the total cost is mapped": (
        "llm.cost.completion llm.cost.completion_details llm.cost.completion_details.audio "
        "llm.cost.completion_details.output llm.cost.completion_details.reasoning llm.cost.prompt "
        "llm.cost.prompt_details llm.cost.prompt_details.audio llm.cost.prompt_details.cache_input "
        "llm.cost.prompt_details.cache_read llm.cost.prompt_details.cache_write llm.cost.prompt_details.input"
    ),
    "GenAI has no such token count": (
        "llm.token_count.prompt_details llm.token_count.prompt_details.cache_input"
    ),
    "GenAI has media only inside messages": "input.documents input.images output.documents output.images",
    "GenAI scores one span, in an event of its own": (
        "annotations session.annotations session.evaluations trace.annotations trace.evaluations"
    ),
    "GenAI has no graph layout": "graph.node.id graph.node.parent_id",
    "GenAI has no prompt registry": "prompt.url prompt.vendor",
    "GenAI keeps a tool's schema on the model call": "tool.parameters",
    # These are read into messages and the tool's call id, but those are written under other keys.
    "Read, and also kept as given": "llm.prompts llm.choices llm.function_call tool_call.id",
}

# Key: why it is not mapped.
OPENINFERENCE_UNMAPPED = {key: reason for reason, names in _BY_REASON.items() for key in names.split()}
