"""Cases kept out of tuning, to show whether gains on the others are general."""

from benchmarks.case import Case

CASES = [
    Case("held-out-1", "A one-word label", "held_out:label", "openai"),
    Case(
        "held-out-2",
        "Responses API, 8 chunks",
        "openai_calls:responses",
        "openai",
        {"messages": 5, "chunks": 8},
    ),
    Case("held-out-3", "Anthropic review of 50 KB of code", "held_out:code_review", "anthropic"),
    Case("held-out-4", "Google chat that calls 2 functions", "held_out:function_calls", "google_genai"),
    Case(
        "held-out-5",
        "LangChain structured output",
        "held_out:structured_output",
        "langchain",
        needs=("model", "enclosing"),
    ),
    Case(
        "held-out-6", "SQL with 20 to 200 ids", "held_out:id_list", "sqlalchemy", needs=("sql",), weight=0.4
    ),
]
