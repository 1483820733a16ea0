"""What the stores on a database server share: connections, deadlines, errors and listening.

The drivers' own pools are not used. After a failure they keep their other connections, which have
usually gone the same way, and they wait on a frozen server when they take one back.
"""

import asyncio
import hashlib
import heapq
import re
from abc import abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from time import monotonic
from typing import Any, ClassVar
from urllib.parse import unquote, unquote_plus

from .._util.clock import Clock
from .._util.timeouts import PeerTimeout
from ..protocol.errors import StoreError, UsageError
from .base import LARGE_BYTES, Store, logger, rest_for
from .migration import Migration
from .records import DeleteMail, OutboxRow, Page, Query, Record, Write, claim_name
from .rows import Row, outbox_row_of, record_of, rows_of

# A call has this long, and more for its size. It is under half a lease, so that one lost
# connection does not cost a process its tasks.
_TIMEOUT_SECONDS = 4.0
_SLOWEST_BYTES_A_SECOND = 5_000_000
# For a step of a migration, which may index a large table.
_LONGEST_SECONDS = 300.0
_MAX_SMALL_READS, _MAX_LARGE_READS = 5, 1
# Firewalls forget quiet connections without telling either end.
_MAX_IDLE_SECONDS = 60.0
QUIET_SECONDS = 2.0
_RECONNECT_SECONDS = 0.25

_URL = re.compile(r"(\w+://)(?:[^:@/?#]*(?::([^@/?#]*))?@)?([^@?#]*)(?:\?([^@#]*))?")


def space_of(namespace: str) -> str:
    """Stands for a namespace in keys. It has one length and alphabet, whatever the text."""
    return hashlib.sha256(namespace.encode()).hexdigest()[:32]


class RemoteStore[Link](Store):
    """Nothing here repeats a call: whoever made it knows whether that is safe."""

    _driver_errors: ClassVar[tuple[type[Exception], ...]]

    def __init__(self, namespace: str, clock: Clock, url: str) -> None:
        super().__init__(namespace, clock)
        # A driver would take part of such a password for the host, and show it in its errors.
        if not (parts := _URL.fullmatch(url)):
            raise UsageError("in a store URL's user and password, percent-encode @ / ? and #")
        scheme, password, address, options = parts.groups("")
        self._given_url = self._url = url
        self._place = scheme + address
        passwords = [password, *re.findall("password=([^&]*)", options)]
        self._secrets = [form for each in passwords if each for form in (each, unquote(each))]
        self.space = space_of(namespace)
        self._is_open = False
        # How many calls have failed, and why the last one did.
        self._failures, self._last_error = 0, ""
        self._idle: deque[tuple[Link, float]] = deque()
        self._listener: asyncio.Task[None] | None = None
        durable = self._take_option("durable")
        if durable not in (None, "true", "false"):
            raise UsageError("in a store URL, `durable` must be true or false")
        self._must_be_durable = durable != "false"

    def _take_option(self, name: str) -> str | None:
        """Takes an option that is not for the driver out of the URL."""
        address, _, query = self._url.partition("?")
        value, others = None, []
        for option in query.split("&"):
            if option.startswith(f"{name}="):
                value = unquote_plus(option.partition("=")[2])
            elif option:
                others.append(option)
        self._url = f"{address}?{'&'.join(others)}" if others else address
        return value

    def _copy(self) -> Store:
        return type(self)(self.namespace, self.clock, self._given_url)

    async def _connect(self) -> None:
        # Reads queue, so that they leave connections for commits, and large ones for small ones.
        self._small_reads = asyncio.Semaphore(_MAX_SMALL_READS)
        self._large_reads = asyncio.Semaphore(_MAX_LARGE_READS)
        self._is_open = True
        if self._is_twin:
            return
        try:
            await self._call("open", _TIMEOUT_SECONDS, self._check_and_prepare)
            await self._migration().run()
        except BaseException as error:
            await self._disconnect()
            if isinstance(error, StoreError) and self._place not in str(error):
                raise StoreError(f"cannot open the task store {self._place}: {error}") from None
            raise
        self._listener = asyncio.create_task(self._keep_listening())

    async def run_slowly[T](self, operation: Callable[[Link], Awaitable[T]]) -> T:
        """For a migration's own statements."""
        return await self._call("open", _LONGEST_SECONDS, operation)

    async def _check_and_prepare(self, link: Link) -> None:
        is_checked = self._must_be_durable and self._may_set_up
        if is_checked and (needed := await self._settings_to_fix(link)):
            raise StoreError(
                f"its settings can lose tasks; set {', '.join(needed)} on the server, or add "
                "?durable=false to the URL to accept that"
            )
        await self._prepare(link)

    async def _disconnect(self) -> None:
        listener, self._listener, self._is_open = self._listener, None, False
        self._drop_idle()
        if listener:
            listener.cancel()
            await asyncio.wait([listener])

    def _seconds_for(self, size: int) -> float:
        return self.clock.real(_TIMEOUT_SECONDS) + size / _SLOWEST_BYTES_A_SECOND

    async def _call[T](
        self, verb: str, seconds: float, operation: Callable[[Link], Awaitable[T]]
    ) -> T:
        failures: tuple[type[Exception], ...] = (OSError, StoreError, *self._driver_errors)
        try:
            async with PeerTimeout(seconds):
                return await self._on_a_link(operation)
        except failures as error:
            self._drop_idle()
            timed_out = isinstance(error, TimeoutError)
            reason = f"no answer in {seconds:.1f} s" if timed_out else self._reason(error)
            self._failures += 1
            self._last_error = f"cannot {verb} the task store {self._place}: {reason}"
            raise StoreError(self._last_error) from None

    def _reason(self, error: Exception) -> str:
        reason = str(error) or type(error).__name__
        for secret in self._secrets:
            reason = reason.replace(secret, "***")
        return reason

    async def _on_a_link[T](self, operation: Callable[[Link], Awaitable[T]]) -> T:
        link = await self._take_link()
        try:
            answer = await operation(link)
        except BaseException:
            self._cut(link)
            raise
        if self._is_open:
            self._idle.append((link, monotonic()))
        else:
            self._cut(link)
        return answer

    async def _take_link(self) -> Link:
        idle = self._idle
        while idle and monotonic() - idle[0][1] > _MAX_IDLE_SECONDS:
            self._cut(idle.popleft()[0])
        while idle:
            link, _ = idle.pop()
            if self._is_alive(link):
                return link
            self._cut(link)
        try:
            return await self._open_link()
        except OSError:
            raise
        except ValueError, TypeError:
            # The drivers quote the part that they cannot read, which may be of the password.
            raise StoreError("the URL has a bad port, database or option") from None

    def _drop_idle(self) -> None:
        while self._idle:
            self._cut(self._idle.pop()[0])

    async def _read_up_to(self, most: int, query: str, *arguments: Any) -> Sequence[Any] | int:
        failures, follows_another = (
            self._failures,
            most > LARGE_BYTES and self._large_reads.locked(),
        )
        async with self._large_reads if most > LARGE_BYTES else self._small_reads:
            if follows_another:
                await rest_for(most)
            if self._failures != failures:
                # It has waited as long as the call that failed, and would only wait again.
                raise StoreError(self._last_error)
            return await self._call(
                "read",
                self._seconds_for(most),
                lambda link: self._ask(link, query, most, arguments),
            )

    async def _read(self, query: str, *arguments: Any) -> Sequence[Any]:
        """A large answer first gives its size, so that it gets the time that it needs."""
        most = LARGE_BYTES
        while isinstance(answer := await self._read_up_to(most, query, *arguments), int):
            most = 2 * answer
        return answer

    async def _keep_listening(self) -> None:
        seconds = self.clock.real(QUIET_SECONDS + _TIMEOUT_SECONDS)
        while True:
            try:
                async with PeerTimeout(seconds) as deadline:
                    link = await self._open_link()
                    try:
                        await self._listen(link, lambda: deadline.restart(seconds))
                    finally:
                        self._cut(link)
            except Exception as error:
                logger.debug("Not listening to %s: %s", self._place, self._reason(error))
                # If the store is away, this finds out before a handler runs for nothing.
                self.submit(DeleteMail([]), lambda _: None)
            await asyncio.sleep(_RECONNECT_SECONDS)

    def _hear(self, notice: str) -> None:
        sender, *names = notice.split()
        if sender != self.node:
            self._notice(names)

    def _notice_of(self, names: Iterable[str]) -> str:
        return " ".join((self.node, *names))

    async def _commit(self, writes: list[Write], size: int, changed: list[str]) -> list[bool]:
        rows = rows_of(writes, self.namespace, self.node)
        return await self._call(
            "write to", self._seconds_for(size), lambda link: self._apply(link, rows, changed)
        )

    async def _load(
        self, task_ids: Sequence[str], kinds: int, after: int, most: int
    ) -> list[Record] | int:
        rows = await self._read_up_to(most, "load", kinds, after, list(map(str.encode, task_ids)))
        return rows if isinstance(rows, int) else list(map(record_of, rows))

    async def claimed(self, owner: str, key: str) -> bytes | None:
        rows = await self._read("claimed", claim_name(owner, key).encode())
        return rows[0][0] if rows else None

    async def page(self, query: Query) -> Page:
        updated, task_id = query.before
        [(total, times, names)] = await self._read(
            "page" if query.context_id is None else "context_page",
            query.owner.encode(),
            (query.context_id or "").encode(),
            query.limit,
            query.since,
            updated,
            task_id.encode(),
            query.states,
        )
        positions = zip(map(int, times), map(bytes.decode, names), strict=True)
        return Page(heapq.nlargest(query.limit, positions), total)

    async def _texts(self, query: str, *arguments: Any) -> list[str]:
        return [text.decode() for (text,) in await self._read(query, *arguments)]

    async def owners(self, containing: str) -> list[str]:
        return await self._texts("owners", containing.encode())

    async def outbox(self, task_id: str) -> list[OutboxRow]:
        return list(map(outbox_row_of, await self._read("outbox", task_id.encode())))

    async def due_tasks(self, now: int, limit: int) -> list[str]:
        return await self._texts("due_tasks", now, limit)

    async def due_outbox(self, now: int, limit: int) -> list[OutboxRow]:
        return list(map(outbox_row_of, await self._read("due_outbox", now, limit)))

    async def running(self) -> list[str]:
        return await self._texts("running", self.node.encode())

    async def leases(self) -> dict[str, int]:
        return dict(sorted((node.decode(), int(n)) for node, n in await self._read("leases")))

    async def mail(self) -> list[tuple[int, bytes]]:
        found = await self._read("mail", self.node.encode())
        return sorted((int(number), body) for number, body in found)

    async def namespaces_of(self, identity: str) -> list[str]:
        return await self._texts("namespaces_of", identity.encode())

    async def namespaces(self) -> list[str]:
        return await self._texts("namespaces")

    async def has_tasks(self, namespace: str) -> bool:
        return bool(await self._read("has_tasks", space_of(namespace).encode()))

    @abstractmethod
    def _migration(self) -> Migration: ...

    @abstractmethod
    async def _open_link(self) -> Link: ...

    @abstractmethod
    def _is_alive(self, link: Link) -> bool: ...

    @abstractmethod
    def _cut(self, link: Link) -> None:
        """Closes at once, and sends nothing more."""

    @abstractmethod
    async def _settings_to_fix(self, link: Link) -> list[str]:
        """What the server should set, for each setting that is seen to risk stored tasks."""

    @abstractmethod
    async def _prepare(self, link: Link) -> None:
        """Checks the format, and sets up an empty database."""

    @abstractmethod
    async def _listen(self, link: Link, answered: Callable[[], None]) -> None:
        """Tells every watcher once it listens, and calls `answered` every `QUIET_SECONDS`."""

    @abstractmethod
    async def _apply(self, link: Link, rows: list[Row], changed: list[str]) -> list[bool]:
        """Gives what `_commit` does: one outcome for each write, not for each row."""

    @abstractmethod
    async def _ask(
        self, link: Link, query: str, most: int, arguments: Sequence[Any]
    ) -> Sequence[Any] | int:
        """The rows of the query of that name, or only their size if it is over `most` bytes."""
