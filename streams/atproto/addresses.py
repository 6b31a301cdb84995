"""Guards against request forgery (SSRF): URLs that authors choose must not lead into our network."""

import errno
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

from yarl import URL

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Protocol assignments, which older Pythons call global, and Azure's address for its host agent.
_ALSO_PRIVATE = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


class PrivateAddress(OSError):
    def __init__(self) -> None:
        # aiohttp re-raises this error unchanged only if all of a host's addresses give the same message.
        super().__init__(errno.EACCES, "private address")


def may_dial(host: str, allow_loopback: bool) -> bool:
    """Whether a numeric address is on the public internet, also where IPv6 wraps an IPv4 one."""
    address = ip_address(host)
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if address.is_loopback:
        return allow_loopback
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in n for n in _ALSO_PRIVATE)


def may_request(url: URL, after: URL | None, allow_loopback: bool) -> bool:
    """HTTPS only. Tests may use plain HTTP on this machine, but no redirect steps down to it."""
    if url.scheme == "http" and allow_loopback and (after is None or after.scheme == "http"):
        return url.host in ("localhost", "127.0.0.1", "::1")
    return url.scheme == "https" and bool(url.host)


def guarded_socket(address_info: tuple[Any, ...], allow_loopback: bool) -> socket.socket:
    """Check the resolved address as its socket is made, so that DNS rebinding cannot get past the guard."""
    family, kind, protocol, _, address = address_info
    if not may_dial(address[0], allow_loopback):
        raise PrivateAddress
    return socket.socket(family, kind, protocol)
