"""Works out the text of each event, so that the texts add up to `Task.text`. No I/O."""

from collections import OrderedDict


class Transcript:
    """Knows what text a stream's caller has been shown. Artifacts are known here by their ids.

    Text goes out in the order of `Task.text`, so an artifact waits until the one before is whole.
    When text that is out turns out wrong, it sets `rewrites`, and the caller starts again from the
    whole text so far.
    """

    __slots__ = (
        "_held",
        "_is_out_of_order",
        "_positions",
        "_preview",
        "_shown",
        "_whole",
        "current",
        "rewrites",
    )

    def __init__(self) -> None:
        # The artifact with which the shown text ends.
        self.current: str | None = None
        self.rewrites = False
        self._positions: dict[str, int] = {}
        self._shown: set[str] = set()
        self._whole: set[str] = set()
        self._held: OrderedDict[str, list[str]] = OrderedDict()
        self._is_out_of_order = False
        # Shown after all else, in the hope that the real text will begin with it.
        self._preview: list[str] = []

    @property
    def preview(self) -> str:
        return "".join(self._preview)

    def passes_straight(self, name: str) -> bool:
        """Whether more text for that artifact would be shown as it is."""
        return name == self.current and not self._preview

    def add(self, name: str, text: str, is_last: bool) -> str:
        self._positions.setdefault(name, len(self._positions))
        if is_last:
            self._whole.add(name)
        if name != self.current and text:
            self._held.setdefault(name, []).append(text)
            text = ""
        return self._past_preview(text + self._release(everything=False))

    def replace(self, name: str, old: str, new: str, is_last: bool) -> str:
        if new.startswith(old):
            return self.add(name, new[len(old) :], is_last)
        self._held.pop(name, None)
        if name not in self._shown:
            return self.add(name, new, is_last)
        if is_last:
            self._whole.add(name)
        if not new:
            self._shown.remove(name)
        # For a caller that only joins texts, the new version has a line of its own.
        text = (new and f"\n{new}") + self._start_again()
        return text if self.current in (name, None) or self.current in self._whole else text + "\n"

    def add_preview(self, text: str) -> str:
        if text and not self._preview and self.current in self._whole:
            text = f"\n{text}"
        if text:
            self._preview.append(text)
        return text

    def conclude(self, closing_text: str) -> str:
        """The rest of a turn that has ended well. `closing_text` counts if there is no other."""
        text = self._release(everything=True) if self._shown or self._held else closing_text
        text = self._past_preview(text)
        self.rewrites |= self._is_out_of_order or bool(self._preview)
        self._preview = []
        return text

    def give_up(self) -> str:
        """The rest of a turn that has failed."""
        return self._past_preview(self._release(everything=True))

    def _release(self, everything: bool) -> str:
        pieces = []
        while self._held and (everything or self.current is None or self.current in self._whole):
            name, held = self._held.popitem(last=False)
            if self.current is not None:
                pieces.append("\n")
                self._is_out_of_order |= self._positions[name] < self._positions[self.current]
            self.current = name
            self._shown.add(name)
            pieces += held
        return "".join(pieces)

    def _past_preview(self, text: str) -> str:
        if not (self._preview and text):
            return text
        shown, self._preview = self.preview, []
        if text.startswith(shown):
            return text[len(shown) :]
        if shown.startswith(text):
            self._preview = [shown[len(text) :]]
            return ""
        return "\n" + text.removeprefix("\n") + self._start_again()

    def _start_again(self) -> str:
        """The caller will show the whole text, so nothing is held any longer."""
        text = self._release(everything=True)
        if self._is_out_of_order or self.current not in self._shown:
            self.current = max(self._shown, key=self._positions.__getitem__, default=None)
        self.rewrites, self._is_out_of_order, self._preview = True, False, []
        return text
