"""Terminal output. Control characters in stored text are escaped."""

import json
from collections.abc import Iterable, Sequence

import click
import msgspec
from rich.cells import cell_len

from jobkit.utils.text import escape_control_characters

_COLORS = {
    **dict.fromkeys(["failed", "no worker", "silent"], "red"),
    **dict.fromkeys(["blocked", "paused"], "yellow"),
    "running": "blue",
    "finished": "green",
}


def echo(text: str = "", color: str | None = None, *, err: bool = False) -> None:
    click.secho(_escape(text), fg=color, err=err)


def echo_heading(text: str) -> None:
    click.secho(f"\n{_escape(text)}", bold=True)


def echo_block(text: str) -> None:
    """Indent each line, so that stored text cannot imitate the command's own output."""
    for line in text.rstrip("\n").split("\n"):
        echo(f"    {line}")


def echo_json(value: object) -> None:
    # ASCII only: JSON itself would let C1 controls and direction marks through.
    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def echo_table(rows: Iterable[Sequence[str | int]], headings: Sequence[str] = ()) -> None:
    """Right-align numbers. Cells are never wrapped or truncated, so output can be piped."""
    rows = list(rows)
    numeric = [isinstance(cell, int) for cell in rows[0]]
    lines = [[f"{c:,}" if isinstance(c, int) else _escape(c) for c in row] for row in rows]
    widths = [
        max(map(cell_len, column)) for column in zip(*filter(None, [headings, *lines]), strict=True)
    ]

    def align_cells(cells: Sequence[str]) -> str:
        parts = []
        for cell, width, is_numeric in zip(cells, widths, numeric, strict=True):
            padding = " " * (width - cell_len(cell))
            styled = click.style(cell, _COLORS[cell]) if cell in _COLORS else cell
            parts.append(padding + styled if is_numeric else styled + padding)
        return "  ".join(parts).rstrip()

    if headings:
        click.secho(align_cells(headings), bold=True)
    for line in lines:
        click.echo(align_cells(line))


def _escape(text: str) -> str:
    return escape_control_characters(text).encode(errors="replace").decode()
