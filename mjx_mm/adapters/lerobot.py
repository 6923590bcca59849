"""Helpers for LeRobot's own `LeKiwiClient`."""

import time
from typing import Any

from mjx_mm.lerobot.controller import MESSAGE_KEY

_EMPTY_POLL_COUNT, _MAX_DISCARD_COUNT, _DISCARD_TIMEOUT = 10, 5000, 5.0


def discard_queued_observations(robot: Any) -> None:
    """Read from a LeKiwiClient until its queue is empty. After a pause, it first returns observations of that age."""
    deadline = time.monotonic() + _DISCARD_TIMEOUT
    previous_message = None
    empty_poll_count = 0
    for _ in range(_MAX_DISCARD_COUNT):
        message = robot.get_observation().get(MESSAGE_KEY)
        if message is previous_message:
            empty_poll_count += 1
        if empty_poll_count == _EMPTY_POLL_COUNT or time.monotonic() > deadline:
            return
        previous_message = message
