"""Detect robot readings, images and tracker poses that have stopped following the commands.

None carries a timestamp that can be trusted, and equal values alone prove nothing: a stationary robot repeats its
quantised readings. So each monitor compares its input with the motion that was commanded.
"""

from typing import NamedTuple

import numpy as np

from mjx_mm.kernel import frames
from mjx_mm.kernel.frames import Pose

MAX_UNCONFIRMED_DISTANCE = 0.12  # Metres. Braking and latency must fit in the rest of a 0.25 m stopping distance.
MAX_UNCONFIRMED_ANGLE = np.radians(6)  # A loaded servo may not move for errors of about 3 degrees.
TURN_RADIUS = 0.25  # Metres. Converts a rotation of the base to the distance that the gripper travels.
MAX_UNSEEN_DISTANCE = 0.04  # Metres that a camera may move while its image stays the same.
ERROR_DECAY_DISTANCE = 0.3  # Metres of travel over which a pose error decays by 1/e, so that wheel slip cannot add up.


class InputFault(Exception):
    """An input that must not be acted on. The message becomes the controller's status."""


class Readings(NamedTuple):
    """One of LeRobot's observations, in the contract's units."""

    positions: np.ndarray  # The arm joints in radians, then the gripper's opening from 0 to 1.
    twist: np.ndarray  # vx and vy in m/s, and wz in rad/s.
    message: object  # An object that LeKiwiClient replaces whenever a message arrives. None for other sources.

    @property
    def arm(self) -> np.ndarray:
        return self.positions[:-1]

    @property
    def opening(self) -> np.ndarray:
        return np.clip(self.positions[-1], 0, 1)

    def has_same_values(self, other: "Readings") -> bool:
        return np.array_equal(self.positions, other.positions) and np.array_equal(self.twist, other.twist)


def get_travel_distance(displacement: np.ndarray) -> float:
    """Metres for a base displacement of (x, y, heading)."""
    return float(np.linalg.norm(displacement * [1, 1, TURN_RADIUS]))


def get_uncommanded_speed(arm: np.ndarray, previous_arm: np.ndarray, target: np.ndarray, elapsed: float) -> np.ndarray:
    """Each joint's speed, without its motion from `previous_arm` towards `target`.

    After a stall, the commanded motion of the whole stall appears in one reading, and is not an overspeed.
    """
    nearest_commanded = np.clip(arm, np.minimum(previous_arm, target), np.maximum(previous_arm, target))
    return np.abs(arm - nearest_commanded) / elapsed


class ReadingsMonitor:
    """Detects a lost link to the robot. `max_age` is in seconds."""

    def __init__(self, max_age: float) -> None:
        self._max_age = max_age
        self._previous: Readings | None = None
        self._received_at = 0.0
        self._changed_at = 0.0
        self.is_unchanged = False  # Whether the last two readings had the same values.
        self.reset_commands()

    def reset_commands(self) -> None:
        """Forget the motion that has been commanded since the readings last changed."""
        self._unconfirmed_distance = 0.0
        self._unconfirmed_arm_motion = np.zeros(1)

    def add_base_command(self, displacement: np.ndarray) -> None:
        self._unconfirmed_distance += get_travel_distance(displacement)

    def add_arm_command(self, target_change: np.ndarray) -> None:
        self._unconfirmed_arm_motion = self._unconfirmed_arm_motion + target_change

    def update(self, readings: Readings, now: float) -> None:
        previous = self._previous
        self._previous = readings
        self.is_unchanged = previous is not None and readings.has_same_values(previous)
        is_same_message = previous is not None and readings.message is not None and readings.message is previous.message
        if not (self.is_unchanged and is_same_message):
            self._received_at = now
        if not self.is_unchanged:
            self._changed_at = now
            self.reset_commands()

    def check_readings(self, now: float) -> None:
        """Raise InputFault if no message has arrived for `max_age`, or if commanded motion changes no reading."""
        if now - self._received_at > self._max_age:
            raise InputFault("stale input: no new observation from the robot")
        is_base_unconfirmed = self._unconfirmed_distance > MAX_UNCONFIRMED_DISTANCE
        is_arm_unconfirmed = np.abs(self._unconfirmed_arm_motion).max() > MAX_UNCONFIRMED_ANGLE
        if is_base_unconfirmed or (is_arm_unconfirmed and now - self._changed_at > self._max_age):
            raise InputFault("frozen input: the robot's readings do not follow the commands")


class PoseMonitor:
    """Detects a tracker that is frozen or in the wrong frame, and a base that is blocked."""

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None  # The tracked (x, y, heading).
        self._error = np.zeros(3)  # Commanded minus tracked displacement, as (x, y, heading) in the world frame.

    def add_base_command(self, displacement: np.ndarray) -> None:
        """`displacement` is (x, y, heading) in the base frame."""
        if self._previous is None:
            return
        world_displacement = frames.rotate(frames.about(frames.Z, self._previous[2]), displacement)
        decay = np.exp(-get_travel_distance(displacement) / ERROR_DECAY_DISTANCE)
        self._error = decay * self._error + world_displacement

    def check_pose(self, base: Pose) -> None:
        """Raise InputFault while the tracked pose of the base disagrees with its commanded motion."""
        pose = np.append(base.pos[:2], frames.bearing(frames.heading(base.quat)))
        if self._previous is not None:
            displacement = pose - self._previous
            displacement[2] = (displacement[2] + np.pi) % (2 * np.pi) - np.pi
            self._error -= displacement
        self._previous = pose
        if get_travel_distance(self._error) > MAX_UNCONFIRMED_DISTANCE:
            raise InputFault(
                "the base's pose does not follow the commands: frozen tracker, wrong frame or blocked base"
            )


class ImageMonitor:
    """Detects a camera that repeats its image. `max_age` is in seconds."""

    def __init__(self, name: str, max_age: float) -> None:
        self._name = name
        self._max_age = max_age
        self._pixels = np.zeros(0, np.uint8)
        self._motion = np.zeros(1)
        self.changed_at = 0.0

    def add_motion(self, displacement: np.ndarray) -> None:
        """`displacement` has the metres by which each axis that carries the camera has moved."""
        self._motion = self._motion + displacement

    def check_image(self, image: np.ndarray, now: float) -> None:
        """Raise InputFault if the image is blank, or has not changed for `max_age` although the camera has moved."""
        pixels = image[::4]
        if not np.array_equal(pixels, self._pixels):
            if not pixels.any():
                raise InputFault(f"missing image: the {self._name} camera's image is all zeros")
            self._pixels = pixels.copy()
            self._motion = np.zeros(1)
            self.changed_at = now
        elif now - self.changed_at > self._max_age and np.linalg.norm(self._motion) > MAX_UNSEEN_DISTANCE:
            raise InputFault(f"frozen image: the {self._name} camera's image does not change while the camera moves")
