"""A sweep's progress: live rows on a terminal, plain lines anywhere else."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from maxbatch.units import count, show_seconds

PLAIN_WIDTH = 200
# A log is told the time left at most this often.
SECONDS_BETWEEN_FORECASTS = 30


def make_console() -> Console:
    """Users' names are never read as markup, and a log file's lines are not folded."""
    width = None if Console().is_terminal else PLAIN_WIDTH
    # Some CI services give a job a terminal, and keep every redraw in its log.
    redraws = False if os.environ.get("CI", "").lower() not in ("", "0", "false") else None
    return Console(
        markup=False, highlight=False, emoji=False, width=width, force_interactive=redraws
    )


def _time_left(seconds: float) -> str:
    """No more exact than it is."""
    minutes = round(seconds / 60)
    if minutes < 90:
        return f"About {count(minutes, 'minute')} left" if minutes else "Under a minute left"
    return f"About {count(round(minutes / 60), 'hour')} left"


def _since(moment: float) -> str:
    return show_seconds(time.monotonic() - moment)


class Terminal:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._began = time.monotonic()
        self._tasks: dict[str, tuple[float, str]] = {}
        self._lock = threading.Lock()
        self._left, self._told = "", self._began

    def say(self, line: str) -> None:
        text = Text.assemble((f"[{_since(self._began)}] ", "dim"), line)
        self._console.print(text, soft_wrap=True)

    def update(self, task: str, state: str) -> None:
        with self._lock:
            began, earlier = self._tasks.get(task, (time.monotonic(), ""))
            self._tasks[task] = began, state
        if not self._console.is_interactive and state != earlier:
            self.say(f"{task}: {state}")

    def time_left(self, seconds: float) -> None:
        self._left, now = _time_left(seconds), time.monotonic()
        if not self._console.is_interactive and now - self._told >= SECONDS_BETWEEN_FORECASTS:
            self._told = now
            self.say(f"{self._left}.")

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
        rows.add_row("", Text(self._left, "bold"))
        return rows


@contextlib.contextmanager
def show_progress(console: Console) -> Iterator[Terminal]:
    terminal = Terminal(console)
    live = Live(terminal, console=console, transient=True, refresh_per_second=2)
    with live if console.is_interactive else contextlib.nullcontext():
        yield terminal
