"""The lines that show long work on a terminal's stderr, and vanish when it is done."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mlu_patcher.cli.layout import width_of

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.live import Live

# A job that ends sooner shows nothing, and so never waits for Rich to load.
_SECONDS_BEFORE_A_STEP_SHOWS = 0.7
_BAR_WIDTH = 14  # With the name of one of vLLM's wheels and the figures, this fills 80 columns.
_WIDEST_FIGURES = "100% of 999.9 MB"


@dataclass(eq=False)
class _Bar:
    label: str
    total: int  # 0 if it is not known.
    is_in_bytes: bool
    done: int = 0

    def advance(self, amount: int) -> None:
        self.done += amount

    @property
    def figures(self) -> str:
        if not self.is_in_bytes:
            return f"{self.done}/{self.total}"
        if not self.total:
            return f"{self.done / 1e6:.1f} MB"
        return f"{self.done * 100 // self.total}% of {self.total / 1e6:.1f} MB"


class Display:
    """The current step with a spinner, and under it a bar for each piece of work that can be measured."""

    def __init__(self) -> None:
        self._step = ""
        self._bars: list[_Bar] = []
        self._began = time.monotonic()
        self._live: Live | None = None
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()

    def show_step(self, step: str) -> None:
        with self._lock:
            self._step = step
            if sys.stderr.isatty() and not self._timer:
                self._timer = threading.Timer(_SECONDS_BEFORE_A_STEP_SHOWS, self._draw)
                self._timer.daemon = True
                self._timer.start()

    @contextmanager
    def bar(self, label: str, total: int, *, is_in_bytes: bool) -> Iterator[Callable[[int], None]]:
        """Gives the function that advances it."""
        bar = _Bar(label, total, is_in_bytes)
        with self._lock:
            self._bars.append(bar)
            self._draw()
        try:
            yield bar.advance
        finally:
            with self._lock:
                self._draw()  # The last state, which the next refresh would come too late for.
                if self._bars == [bar] and not self._step:
                    self._erase()
                self._bars.remove(bar)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """For printing a message, which then stands above the display."""
        with self._lock:
            was_drawn = self._live is not None
            self._erase()
            yield
            if was_drawn:
                self._draw()

    def end(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._erase()
            self._step, self._timer = "", None

    def _draw(self) -> None:
        with self._lock:
            if not sys.stderr.isatty() or not (self._step or self._bars):
                return
            if self._live is None:
                self._live = self._start()
            self._live.refresh()

    def _erase(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _start(self) -> "Live":
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True)
        live = Live(
            console=console,
            get_renderable=lambda: self._render(console),
            refresh_per_second=8,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        live.start()
        console.show_cursor()  # Or it would stay hidden in the shell if the command is killed.
        return live

    def _render(self, console: "Console") -> "RenderableType":
        """Labels are `Text`, which Rich never reads as markup."""
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.spinner import Spinner
        from rich.table import Table
        from rich.text import Text

        lines: list[RenderableType] = []
        if self._step:
            seconds = time.monotonic() - self._began
            spinner = Spinner("dots" if sys.stderr.encoding == "utf-8" else "line", style="cyan")
            spinner.start_time = 0
            frame = spinner.render(seconds)
            assert isinstance(frame, Text)
            lines.append(Text.assemble(frame, f" {self._step} ", (f"({seconds:.0f}s)", "dim")))
        for bar in list(self._bars):
            # A name that leaves the bar no room gets a line of its own, since a column would cut through it.
            is_apart = width_of(f"{bar.label} {_WIDEST_FIGURES} ") + _BAR_WIDTH > console.width
            label = Text(bar.label, overflow="fold")
            cells: list[RenderableType] = [
                ProgressBar(bar.total or None, bar.done, _BAR_WIDTH),
                Text(bar.figures, "dim"),
            ]
            row = Table.grid(padding=(0, 1))
            row.add_row(*(cells if is_apart else [label, *cells]))
            lines += [label, row] if is_apart else [row]
        return Group(*lines)


DISPLAY = Display()
