"""A sweep's progress: live rows on a terminal, plain lines anywhere else."""

import contextlib
import threading
import time
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from maxbatch.units import show_seconds

PLAIN_WIDTH = 200


def make_console() -> Console:
    """Users' names are never read as markup, and a log file's lines are not folded."""
    plain = not Console().is_terminal
    return Console(markup=False, highlight=False, emoji=False, width=PLAIN_WIDTH if plain else None)


def _since(moment: float) -> str:
    return show_seconds(time.monotonic() - moment)


class Terminal:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._began = time.monotonic()
        self._tasks: dict[str, tuple[float, str]] = {}
        self._lock = threading.Lock()

    def say(self, line: str) -> None:
        text = Text.assemble((f"[{_since(self._began)}] ", "dim"), line)
        self._console.print(text, soft_wrap=True)

    def update(self, task: str, state: str) -> None:
        with self._lock:
            began, _ = self._tasks.get(task, (time.monotonic(), ""))
            self._tasks[task] = began, state
        if not self._console.is_interactive:
            self.say(f"{task}: {state}")

    def finish(self, task: str, state: str) -> None:
        with self._lock:
            running = self._tasks.pop(task, None)
        if state:
            self.say(f"{task}: {state}" + (f" ({_since(running[0])})" if running else ""))

    def __rich__(self) -> Table:
        rows = Table.grid(padding=(0, 2))
        with self._lock:
            for task, (began, state) in self._tasks.items():
                rows.add_row(Text(_since(began), "dim"), Text(task, "bold cyan"), Text(state))
        return rows


@contextlib.contextmanager
def show_progress(console: Console) -> Iterator[Terminal]:
    terminal = Terminal(console)
    live = Live(terminal, console=console, transient=True, refresh_per_second=2)
    with live if console.is_interactive else contextlib.nullcontext():
        yield terminal
