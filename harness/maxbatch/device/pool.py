"""The cards of one run: claimed against other runs, and dealt one to a trial."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from maxbatch.device.gpu_processes import POLL_SECONDS, wait_for_room, watch_other_processes
from maxbatch.device.nvml import Card, free_bytes
from maxbatch.errors import UserError

WAIT_SECONDS = 120
TRIES = 3

Answer = TypeVar("Answer")


class GpuPool:
    def __init__(self, cards: Sequence[Card], wait: float, say: Callable[[str], None]) -> None:
        self.cards = list(cards)
        self._wait, self._say = wait, say
        # Last in, first out: trials that follow one another, as timed ones do, get the same card.
        self._idle: queue.LifoQueue[Card] = queue.LifoQueue()
        for card in reversed(cards):
            self._idle.put(card)

    def run_exclusively(
        self,
        trial: Callable[[str, Callable[[], None]], Answer],
        need: int,
        stop: threading.Event,
        *,
        several: bool,
    ) -> Answer:
        """`trial` gets a card's UUID and a function to call often. It is repeated after company."""
        card = self._idle.get()
        try:
            for _ in range(TRIES):
                wait_for_room(card, need, self._wait, self._say, stop)
                with watch_other_processes(card.uuid, several=several) as (look, strangers):
                    answer = trial(card.uuid, look)
                if not strangers:
                    return answer
                who = ", ".join(sorted(strangers))
                self._say(f"A trial does not count, since {who} came onto the {card.name}.")
            raise UserError(
                f"{who} came onto the {card.name} during {TRIES} trials in a row. "
                "Run the same command when the card is quiet."
            )
        finally:
            self._idle.put(card)


@contextlib.contextmanager
def claim_cards(
    cards: Sequence[Card], need: int, wait: float, say: Callable[[str], None]
) -> Iterator[GpuPool]:
    """Takes each card that no other run has and that has `need` free, or waits for one."""
    deadline = time.monotonic() + wait
    with contextlib.ExitStack() as stack:
        if not (held := _take(cards, stack)) and wait:
            say(f"Another maxbatch run has the {cards[0].name}. Waiting up to {wait:g} s.")
        while not held:
            if time.monotonic() >= deadline:
                raise UserError(
                    f"Another maxbatch run has the {cards[0].name}. Let it end, or raise --wait."
                )
            time.sleep(POLL_SECONDS)
            held = _take(cards, stack)
        roomiest = max(held, key=lambda card: free_bytes(card.uuid))
        wait_for_room(roomiest, need, wait, say, threading.Event())
        fresh = {card: replace(card, free_bytes=free_bytes(card.uuid)) for card in held}
        usable = [card for card in held if card is roomiest or fresh[card].free_bytes >= need]
        for card in held.keys() - usable:
            held[card].close()
        yield GpuPool([fresh[card] for card in usable], wait, say)


def _take(cards: Sequence[Card], stack: contextlib.ExitStack) -> dict[Card, socket.socket]:
    """A name in the abstract socket namespace is a lock among all users that needs no file."""
    held = {}
    for card in cards:
        name = socket.socket(socket.AF_UNIX)
        try:
            name.bind(f"\0maxbatch-{card.uuid}")
            held[card] = stack.enter_context(name)
        except OSError:
            name.close()
    return held
