"""Asks Linux which user owns the other end of a connection that stays on this machine."""

import errno
import os
import socket
import struct
from contextlib import closing
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, NamedTuple

# From sock_diag(7), netlink(7) and <linux/inet_diag.h>.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_NLMSG_ERROR = 2
_ALL_STATES = _NO_COOKIE = 0xFFFFFFFF
_LOOPBACK_INTERFACE = 1
_TCP_LISTEN = 10
_HEADER = struct.Struct("=IHHII")  # nlmsghdr: length, type, flags, sequence number, port id
_REQUEST = struct.Struct("=BBxxI36sIII")  # inet_diag_req_v2
_ENDS = struct.Struct("!HH16s16s")  # the ports and addresses in an inet_diag_sockid
_ANSWER = struct.Struct("=xB62xII")  # inet_diag_msg: state, uid, inode
_ERROR = struct.Struct("=i")
_UCRED = struct.Struct("=iII")  # pid, uid, gid


class _End(NamedTuple):
    address: IPv4Address | IPv6Address
    port: int


@lru_cache(maxsize=16)
def _address(host: str | bytes) -> IPv4Address | IPv6Address:
    address = ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address


def _end(host: str | bytes, port: int, *_: int) -> _End:
    return _End(_address(host), port)


def peer_uid(connection: Any) -> int | None:
    """The uid of the socket at the other end, or None if no process here has it open.

    Takes a socket or asyncio's wrapper of one. Raises `OSError` if the system will not say.
    """
    if connection.family == socket.AF_UNIX:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
        return int(_UCRED.unpack(credentials)[1])
    try:
        ours, theirs = connection.getsockname(), connection.getpeername()
    except OSError:
        # The peer has reset the connection.
        return None
    with closing(SocketOwners()) as owners:
        return owners.uid_at(theirs, ours)


class SocketOwners:
    """Keeps its line to the kernel open, for whoever must ask at every call."""

    def __init__(self) -> None:
        self._kernel: socket.socket | None = None

    def uid_at(self, address: tuple[Any, ...], connected_to: tuple[Any, ...]) -> int | None:
        """As `peer_uid`, for a TCP connection of which only the hosts and ports are known."""
        theirs, ours = _end(*address), _end(*connected_to)
        try:
            self._kernel = kernel = self._kernel or socket.socket(
                socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG
            )
            uid = _ask_netlink(kernel, theirs, ours)
            # A kernel that lacks the tcp_diag module finds no socket at all, not even ours.
            if uid is not None or _ask_netlink(kernel, ours, theirs) is not None:
                return uid
        except OSError:
            # An answer that came late must not be taken for that of the next question.
            self.close()
        # Sandboxes often forbid netlink. This way is slower, since it lists every socket.
        return _search_proc(theirs, ours)

    def close(self) -> None:
        kernel, self._kernel = self._kernel, None
        if kernel:
            kernel.close()


def _ask_netlink(kernel: socket.socket, local: _End, remote: _End) -> int | None:
    family = socket.AF_INET if local.address.version == 4 else socket.AF_INET6
    ends = _ENDS.pack(local.port, remote.port, local.address.packed, remote.address.packed)
    request = _REQUEST.pack(
        family, socket.IPPROTO_TCP, _ALL_STATES, ends, _LOOPBACK_INTERFACE, _NO_COOKIE, _NO_COOKIE
    )
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    kernel.send(header + request)
    # The kernel answers before `send` returns, so there is nothing to wait for.
    answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    if _HEADER.unpack_from(answer)[1] == _NLMSG_ERROR:
        code = -_ERROR.unpack_from(answer, _HEADER.size)[0]
        if code == errno.ENOENT:
            return None
        raise OSError(code, os.strerror(code))
    state, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A socket that its process has closed has no inode, and may give 0, root's uid, as its own.
    # If the connection is gone, the kernel answers with any socket that listens on its port.
    return uid if inode and state != _TCP_LISTEN else None


def _search_proc(local: _End, remote: _End) -> int | None:
    ports = f":{local.port:04X}", f":{remote.port:04X}"
    # An IPv6 socket can make an IPv4 connection. A kernel without IPv6 has no table for it.
    for table in ("tcp", "tcp6") if os.path.exists("/proc/net/tcp6") else ("tcp",):
        with open(f"/proc/net/{table}") as rows:
            for row in rows:
                if ports[0] in row and ports[1] in row:
                    _, source, target, _, _, _, _, uid, _, inode, *_ = row.split()
                    if (_proc_end(source), _proc_end(target)) == (local, remote) and int(inode):
                        return int(uid)
    return None


def _proc_end(text: str) -> _End:
    """The table prints an address as 32-bit numbers, each read in the machine's byte order."""
    host, port = text.split(":")
    words = struct.iter_unpack("!I", bytes.fromhex(host))
    return _end(b"".join(struct.pack("=I", *word) for word in words), int(port, 16))
