"""Where output goes: styled into a terminal, plain into a pipe.

Text reaches rich only through `styled` or `verbatim`, so none is read as markup or as an escape.
"""

import sys
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.rule import Rule
from rich.segment import Segment, Segments
from rich.text import Text

from longturn_cli.text import harmless

Piece = str | tuple[str, str]  # text, or text and its style

WIDEST = 120
STATUS_STYLES = {
    "running": "cyan",
    "waiting": "yellow",
    "completed": "green",
    "failed": "red",
    "cancelled": "red",
}


def styled(*pieces: Piece) -> Text:
    text = Text()
    for piece in pieces:
        words, style = (piece, "") if isinstance(piece, str) else piece
        text.append(_shown(words), style)
    return text


def _shown(text: str) -> str:
    return harmless(text.replace("\r\n", "\n"))


class Screen:
    def __init__(self) -> None:
        self.console = Console(markup=False, highlight=False, emoji=False)
        self.is_terminal = sys.stdout.isatty() and self.console.is_interactive
        self.lines_written = 0
        self._after_gap = True

    def say(self, mark: Piece, *pieces: Piece) -> None:
        """A paragraph that hangs from `mark`. Only our own lines start at the margin."""
        self._write(*self.hanging(mark, *pieces))

    def line(self, *pieces: Piece) -> None:
        """Never wrapped, so that it can be copied."""
        self._write(styled(*pieces))

    def gap(self) -> None:
        if not self._after_gap:
            self._write(Text())
            self._after_gap = True

    def hanging(self, mark: Piece, *pieces: Piece) -> Iterator[Text]:
        lead, text = styled(mark, " "), styled(*pieces)
        room = max(min(self.console.width, WIDEST) - lead.cell_len, 10)
        for line in text.wrap(self.console, room) if self.is_terminal else text.split():
            line = lead + line
            line.rstrip()
            yield line
            lead = Text(" " * lead.cell_len)

    def verbatim(self, title: str, text: str, style: str) -> None:
        """Between two rules, and neither wrapped nor indented."""
        self.gap()
        if self.is_terminal:
            width = min(self.console.width, WIDEST)
            heading = styled((f"── {title}", style))
            self.console.print(Rule(heading, style=style, align="left"), width=width)
            self.console.print(Segments([Segment(_shown(text)), Segment.line()]), crop=False)
            self.console.print(Rule(style=style), width=width)
            self._after_gap = False
        else:
            self.line(f"--- {title} ---\n{text}\n---")
        self.gap()

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Piece]]) -> None:
        """One line a row. Nothing is cut, since ids are there to be copied."""
        cells = [[styled((title, "bold")) for title in header]]
        cells += [[styled(cell) for cell in row] for row in rows]
        widths = [max(cell_len(cell.plain) for cell in each) for each in zip(*cells, strict=True)]
        for row in cells:
            for cell, width in zip(row[:-1], widths, strict=False):
                cell.plain = set_cell_size(cell.plain, width)
            self._write(Text("  ").join(row))

    def _write(self, *lines: Text) -> None:
        self._after_gap = False
        self.lines_written += len(lines)
        text = Text("\n").join(lines)
        if self.is_terminal:
            self.console.print(text, soft_wrap=True)
        else:
            print(text.plain, flush=True)
