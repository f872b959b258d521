"""Where connections wait until their handshake is done."""

from collections import Counter
from collections.abc import Callable, Hashable

from p2pnode.net.limits import MAX_HANDSHAKES


class Lobby:
    """When it is full, the oldest from the most crowded source gives way, so idlers lock nobody out."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, tuple[Hashable, Callable[[], None]]] = {}

    def enter(self, caller: Hashable, source: Hashable, show_out: Callable[[], None]) -> None:
        if len(self._waiting) >= MAX_HANDSHAKES:
            crowd = Counter(source for source, _ in self._waiting.values())
            oldest = max(self._waiting, key=lambda each: crowd[self._waiting[each][0]])
            self._waiting.pop(oldest)[1]()
        self._waiting[caller] = (source, show_out)

    def leave(self, caller: Hashable) -> None:
        self._waiting.pop(caller, None)
