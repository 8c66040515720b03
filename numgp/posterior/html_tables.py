"""The tables in which a notebook shows a solution or a prediction."""

from collections.abc import Iterable, Sequence
from html import escape


def table(caption: str, rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> str:
    """Everything stays text: markup is escaped, and the classes keep MathJax from reading it as formulas."""
    lines = [_row("th", header)] if header else []
    lines += [_row("td", row) for row in rows]
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(caption)}</caption>{"".join(lines)}</table>'


def _row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"
