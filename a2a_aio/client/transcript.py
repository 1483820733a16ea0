"""The order in which a stream shows the text of several artifacts."""

from __future__ import annotations

from collections import OrderedDict


class Transcript:
    """Puts chunks in the order of `Task.text`: an artifact waits until the one before is whole."""

    __slots__ = ("_held", "_whole", "current")

    def __init__(self) -> None:
        self.current: str | None = None
        self._held: OrderedDict[str, list[str]] = OrderedDict()
        self._whole: set[str] = set()

    def add(self, name: str, text: str, is_last: bool = False) -> str:
        if is_last:
            self._whole.add(name)
        if name != self.current and text:
            self._held.setdefault(name, []).append(text)
            text = ""
        return text + self.release() if self._held else text

    def restart(self, name: str, text: str) -> str:
        """Text that is out cannot be taken back, so its replacement starts a new line."""
        if self._held.pop(name, None) or name != self.current:
            return text
        return text and f"\n{text}"

    def release(self, everything: bool = False) -> str:
        pieces = []
        while self._held and (everything or self.current is None or self.current in self._whole):
            if self.current is not None:
                pieces.append("\n")
            self.current, held = self._held.popitem(last=False)
            pieces += held
        return "".join(pieces)
