"""Draws a run's provenance as a Mermaid flowchart."""

import re
from collections.abc import Iterable
from typing import Any

from .artifacts import Held, PendingQuestion, text_of
from .step import Step

_LABEL_CHARACTERS = 40


def _quoted(text: str) -> str:
    """Everything but words goes as an entity code, so that no text is read as Mermaid or HTML."""
    plain = re.sub(r"[^\w .,?!'-]", lambda match: f"#{ord(match[0])};", " ".join(text.split()))
    return f'"{plain}"'


def _short(text: str) -> str:
    return text if len(text) <= _LABEL_CHARACTERS else text[: _LABEL_CHARACTERS - 3] + "..."


def flowchart(
    artifacts: Iterable[Held[Any]], paused: Iterable[tuple[PendingQuestion, Step]]
) -> str:
    lines = ["flowchart TD"]
    for held in artifacts:
        label = f"{type(held.data).__name__} {_short(text_of(held.data) or '')}"
        lines.append(f"    {held.id}[{_quoted(label)}]")
        task = f", task {held.remote_task_id}" if held.remote_task_id else ""
        edge = _quoted(f"{held.producer or 'seed'}{task}")
        lines += [f"    {parent} -->|{edge}| {held.id}" for parent in held.parents]
    for question, step in paused:
        lines.append(f"    {question.id}([{_quoted(_short(question.text) or '?')}])")
        lines.append(f"    {step.input.id} -.->|{_quoted(question.node)}| {question.id}")
    return "\n".join(lines)
