"""The back ends of this machine."""

import os
from dataclasses import dataclass

from . import _native

# By process, since a forked child cannot use its parent's.
_opened: dict[tuple[int, str], _native.Device] = {}


@dataclass(frozen=True, kw_only=True)
class Backend:
    name: str
    kind: str
    """Either "io" or "compute"."""
    reason: str | None
    """Why it is missing."""

    @property
    def available(self) -> bool:
        return self.reason is None


def devices() -> list[Backend]:
    """Tries every I/O and compute back end."""
    return [Backend(name=name, kind=kind, reason=why) for name, kind, why in _native.devices()]


def opened(name: str) -> _native.Device | None:
    return _opened.get((os.getpid(), name))


def open_device(name: str) -> _native.Device:
    return opened(name) or _opened.setdefault((os.getpid(), name), _native.Device(name))
