"""Coarse timers that are cheap to start and to restart, for waits that seldom run out."""

import asyncio
from collections.abc import Callable
from math import inf
from weakref import WeakKeyDictionary

# Time is counted in ticks, so however long the event loop is blocked, that is one tick. A plain
# timer would then ring before the loop had read the answer that came meanwhile.
_TICK_SECONDS = 0.25


class Countdown:
    """Calls `ring` once `seconds_left` has run out. Its owner may set that at any time."""

    __slots__ = ("_ticker", "has_rung", "ring", "seconds_left")

    ring: Callable[[], object]

    def __init__(self) -> None:
        self.seconds_left, self.has_rung = inf, False
        self._ticker: _Ticker | None = None

    def start(self, seconds: float, ring: Callable[[], object]) -> None:
        self.seconds_left, self.ring = seconds, ring
        if self._ticker is None:
            loop = asyncio.get_running_loop()
            if (ticker := _tickers.get(loop)) is None:
                ticker = _tickers[loop] = _Ticker()
                loop.call_later(_TICK_SECONDS, ticker.tick)
            self._ticker = ticker
            ticker.countdowns.add(self)

    def stop(self) -> None:
        if self._ticker:
            self._ticker.countdowns.discard(self)
            self._ticker = None
            del self.ring


class _Ticker:
    """The one timer that serves an event loop's countdowns, for as long as it has any."""

    def __init__(self) -> None:
        self.countdowns: set[Countdown] = set()

    def tick(self) -> None:
        for countdown in list(self.countdowns):
            # Checked first, since the tick that follows a start may come at once.
            if countdown.seconds_left <= 0 and countdown in self.countdowns:
                ring, countdown.has_rung = countdown.ring, True
                countdown.stop()
                ring()
            else:
                countdown.seconds_left -= _TICK_SECONDS
        loop = asyncio.get_running_loop()
        if self.countdowns:
            loop.call_later(_TICK_SECONDS, self.tick)
        else:
            del _tickers[loop]


_tickers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Ticker] = WeakKeyDictionary()
