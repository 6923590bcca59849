"""Decide whether the gripper holds an object: its jaws must stall at the object's width, and the camera must see it."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from mjx_mm.kernel import frames
from mjx_mm.kernel.frames import Pose

_NOMINAL_WIDTH = 0.035  # metres, which the SO-101's jaws span at an opening of 0.22
_NOMINAL_OPENING = 0.22
_METRES_PER_OPENING = 0.15
_WIDTH_RANGE = (0.55, 1.6)  # of the gap between stalled jaws, over the object's size. A cube's diagonal is 1.41.
_MIN_SQUEEZE = 0.025  # of the travel, by which the target leads the jaws
_STALL_DURATION = 0.06  # seconds
_MAX_STALL_SPEED = 0.1  # of the travel, per second
_CONFIRMATION_COUNT = 2  # images
_MAX_MISS_COUNT = 15  # consecutive images


@dataclass
class HeldObject:
    offset: np.ndarray  # from the EEF, in its frame
    scale: float  # its size over the nominal one
    is_round: bool
    hit_count: int = 0  # images that have shown it between the jaws
    miss_count: int = 0

    @property
    def is_confirmed(self) -> bool:
        return self.hit_count >= _CONFIRMATION_COUNT

    @property
    def is_refuted(self) -> bool:
        """Whether the jaws hold something else."""
        return not self.is_confirmed and self.miss_count >= _MAX_MISS_COUNT

    def get_position(self, eef: Pose) -> np.ndarray:
        return eef.pos + frames.rotate(eef.quat, self.offset)


class JawMonitor:
    """Follows the gripper's opening, which runs from 0 to 1. `object_size` is in metres."""

    def __init__(self, object_size: float) -> None:
        self._object_size = object_size
        self._history: deque[tuple[float, float]] = deque(maxlen=32)
        self._squeeze = 0.0

    def add_reading(self, time: float, opening: float, target: float) -> None:
        self._history.append((time, opening))
        self._squeeze = opening - target

    @property
    def gap(self) -> float:
        """Metres between the jaws."""
        return _NOMINAL_WIDTH + _METRES_PER_OPENING * (self._history[-1][1] - _NOMINAL_OPENING)

    @property
    def is_gripping(self) -> bool:
        """Whether the jaws are about the object's width apart, and are not commanded to open."""
        low, high = _WIDTH_RANGE
        return low < self.gap / self._object_size < high and self._squeeze > -_MIN_SQUEEZE

    @property
    def is_stalled(self) -> bool:
        """Whether they have also stopped short of their target."""
        time, opening = self._history[-1]
        for earlier_time, earlier_opening in reversed(self._history):
            if time - earlier_time >= _STALL_DURATION:
                speed = abs(opening - earlier_opening) / (time - earlier_time)
                return self.is_gripping and self._squeeze > _MIN_SQUEEZE and speed < _MAX_STALL_SPEED
        return False

    def get_closing_offset(self) -> float:
        """Return the metres from the EEF to the middle of the jaws, along their travel. One jaw is fixed."""
        return (self.gap - _NOMINAL_WIDTH) / 2
