"""MuJoCo's Python bindings turn on its profiler, whose clock takes a tenth of a small model's step."""

import ctypes
import os
import threading
from contextlib import ContextDecorator

from mujoco import _functions

_LIBRARY = "mujoco.dll" if os.name == "nt" else _functions.__file__  # a lookup also searches what that links to


class _Unprofiled(ContextDecorator):
    """While any thread is inside `with unprofiled`, `MjData.timer` does not advance.

    The bindings can replace the clock but not remove it, so this clears the C API's `mjcb_time` and puts it back.
    """

    def __init__(self) -> None:
        self._clock = ctypes.c_void_p.in_dll(ctypes.CDLL(_LIBRARY), "mjcb_time")
        self._lock, self._inside = threading.Lock(), 0
        self._removed: int | None = None

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside == 1:
                self._removed, self._clock.value = self._clock.value, None

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._clock.value = self._clock.value or self._removed


unprofiled = _Unprofiled()
