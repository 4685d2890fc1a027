"""Many turns at a glance: a list with one row for each, and the transcript of a session."""

from __future__ import annotations

from spanloom.cli import units
from spanloom.cli.show import content, facts
from spanloom.cli.terminal import BAD, WARNING, Fact, Terminal
from spanloom.cli.turns import conversation
from spanloom.cli.turns.flags import flags_of
from spanloom.cli.turns.trace import Trace
from spanloom.cli.turns.turn import Turn
from spanloom_conventions.model.records import Retrieval, Tool

_WIDEST_SESSION = 36  # a UUID
_NARROWEST_QUESTION = 24
_LONGEST_QUESTION = 100


def _marks(turn: Turn) -> list[Fact]:
    marks = [Fact(f"✗ {turn.errors}", BAD)] if turn.errors else []
    marks += [Fact(f"▲ {len(turn.flags)}", WARNING)] if turn.flags else []
    return marks + [facts.score(each) for each in turn.scores]


def draw_row(terminal: Terminal, turn: Turn, question: conversation.Said | None, session_width: int) -> None:
    line = terminal.text(
        Fact(turn.trace_id[: units.SHORT_ID], "bold"), Fact(f"  {units.moment(turn.start)[5:-4]}  ")
    )
    line += terminal.fit(terminal.text(facts.outcome(turn.outcome)), 10, pad=True)
    line += f"{terminal.safe(units.duration(turn.nanoseconds)):>8}{units.cost(turn.usage, '≥') or '':>12}  "
    if session_width:
        session = terminal.text(Fact(turn.session or "", "cyan"))
        line += terminal.fit(session, min(session_width, _WIDEST_SESSION), pad=True) + "  "
    if marks := _marks(turn):
        line += terminal.joined(marks) + "  "
    words = " ".join(question.text[:1000].split()) if question else turn.name
    subject = terminal.fit(terminal.text(Fact(words, "italic" if question else "")), _LONGEST_QUESTION)
    if not terminal.has_fixed_width:
        terminal.copyable(line + subject)
    elif question and terminal.width - line.cell_len < _NARROWEST_QUESTION:
        terminal.print(line)
        terminal.print(" " * (units.SHORT_ID + 2), subject)
    else:
        terminal.print(line, subject)


def draw_transcript_entry(terminal: Terminal, turn: Turn, trace: Trace) -> None:
    """The question, what the turn looked up and did, and the answer."""
    verdict = facts.outcome(turn.outcome)
    heading = [Fact(turn.trace_id[: units.SHORT_ID], "bold"), Fact(units.moment(turn.start)), verdict]
    heading += [Fact(units.duration(turn.nanoseconds)), Fact(units.cost(turn.usage) or "")]
    terminal.paragraph((fact for fact in heading if fact.text), Fact("● ", verdict.style), 1)

    def draw(label: str, text: str, max_lines: int | None = None, style: str = "dim") -> None:
        for line in content.lines(terminal, [(label, text)], terminal.width - 2, max_lines, style):
            terminal.print("  ", line)

    if question := conversation.question(trace):
        draw("user", question.text, style="bold")
    for node in trace.calls(Tool, Retrieval):
        record = node.record
        if isinstance(record, Retrieval):
            names = (str(document.get("id", "?")) for document in record.documents or ())
            draw("documents", ", ".join(names) or "none", 1)
        else:
            arguments = "" if record.input is None else f" {units.as_text(record.input)}"
            result = "" if record.output is None else f" → {units.as_text(record.output)}"
            draw("tool", f"{record.name or node.name}{arguments}{result}", 2)
    if answer := conversation.answer(trace):
        draw("assistant", answer.text, style="")
    notes = [[Fact(f"✗ {node.name}: {node.error}", BAD)] for node in trace.nodes if node.failed]
    notes += [[Fact(f"▲ {flag.node.name}: {flag.text}", WARNING)] for flag in flags_of(trace)]
    for note in [*notes, *map(facts.about_score, trace.scores)]:
        terminal.paragraph(note, "  ", 2)
