"""Tidy a room from a LeKiwi's two cameras and its encoders. This needs only NumPy and ONNX Runtime."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mjx_mm.kernel import frames, rules
from mjx_mm.kernel.frames import Pose
from mjx_mm.kernel.tidy import RobotState
from mjx_mm.lerobot.controller import HOST_WATCHDOG_TIMEOUT, LeKiwiController
from mjx_mm.lerobot.safety import TURN_RADIUS, ImageMonitor, InputFault, Readings
from mjx_mm.lerobot.tidy_job import TidyJob
from mjx_mm.perception.cameras import FRONT, FRONT_CAMERA, WRIST, WRIST_CAMERA, CameraModel
from mjx_mm.perception.colors import SAME_COLOR_DISTANCE, Color, check_color, get_color_distance
from mjx_mm.perception.detector import Detector, check_image
from mjx_mm.perception.detector_format import SHIPPED_DETECTOR
from mjx_mm.perception.estimator import Estimator, Targets
from mjx_mm.perception.views import View
from mjx_mm.policies import SHIPPED_TIDY_POLICIES
from mjx_mm.policies.runner import OnnxPolicy
from mjx_mm.util.errors import InputError
from mjx_mm.util.tidy_contract import TIDY_CONTRACT

SECONDS_PER_OBJECT = 60.0
_DETECTION_PERIOD = 0.09  # seconds between the images of one camera that are used
_IMAGE_FAULT_TIMEOUT = 5.0  # seconds after which a camera's fault ends the episode
_MIN_IMAGE_SIDE = 120  # pixels
_MAX_ASPECT_RATIO = 2.0
_OBJECT_SIZE_RANGE = (0.026, 0.046)  # metres, like the next two
_BIN_WIDTH_RANGE = (0.1, 0.26)
_BIN_HEIGHT_RANGE = (0.03, 0.1)
_MAX_OBJECT_COUNT = TIDY_CONTRACT.observation.object_slots
_UPRIGHT_BASE = Pose(np.zeros(3), frames.IDENTITY)


def _check_lengths(name: str, value: Any, ranges: Sequence[tuple[float, float]], description: str) -> np.ndarray:
    try:
        lengths = np.array(value, float).reshape(len(ranges))
    except (TypeError, ValueError):
        lengths = np.full(len(ranges), np.nan)
    if not all(low <= length <= high for length, (low, high) in zip(lengths, ranges, strict=True)):
        limits = ", ".join(f"[{low:g}, {high:g}]" for low, high in ranges)
        raise InputError(f"{name} must be {description} in metres, within {limits}, got {value!r}")
    return lengths


class VisionController(LeKiwiController):
    """Puts objects of one color into a bin. Call `step` at about 30 Hz, and send its result to `robot.send_action`.

    `status` is "running", "success", or why the episode ended or the last input was not used. Unless it is "running",
    the base is stopped and the arm is held. `done` says whether the episode has ended.

    Args:
        object_color: Red, green and blue, from 0 to 255.
        object_size: An object's width in metres.
        bin_color: Like `object_color`.
        bin_size: The bin's outer x, y and height in metres.
        object_count: How many objects to put in, from 1 to 3.
        policy: A `tidy` policy of the built-in LeKiwi, as a file or a run's directory.
        detector: A file of `python -m training.vision`, or its directory.
        front_camera: The camera on the base. Its images must be upright, like the next.
        wrist_camera: The camera on the gripper, which sees the jaws at the bottom.
        use_degrees: The setting of the LeRobot host. If False, joints run from -100 to 100.
        calibration: The host's calibration, which is required without `use_degrees`.
        max_squeeze: How far the gripper's target may lead its jaws, as a fraction of their travel.
        max_age: Seconds after which an input is stale.
        timeout: Seconds from an episode's first `step` until it ends. By default, 60 for each object.

    Raises:
        InputError: An argument is out of range, or a file is not of the right kind.
    """

    def __init__(
        self,
        *,
        object_color: Color,
        object_size: float,
        bin_color: Color,
        bin_size: Sequence[float] | np.ndarray,
        object_count: int = 1,
        policy: str | os.PathLike[str] = SHIPPED_TIDY_POLICIES["lekiwi"],
        detector: str | os.PathLike[str] = SHIPPED_DETECTOR,
        front_camera: CameraModel = FRONT_CAMERA,
        wrist_camera: CameraModel = WRIST_CAMERA,
        use_degrees: bool = True,
        calibration: Mapping[str, Any] | None = None,
        max_squeeze: float = 0.06,
        max_age: float = 0.25,
        timeout: float | None = None,
    ) -> None:
        if not (isinstance(object_count, int | np.integer) and 1 <= object_count <= _MAX_OBJECT_COUNT):
            raise InputError(f"object_count must be an integer from 1 to {_MAX_OBJECT_COUNT}, got {object_count!r}")
        bin_ranges = [_BIN_WIDTH_RANGE, _BIN_WIDTH_RANGE, _BIN_HEIGHT_RANGE]
        self._targets = Targets(
            object_color=check_color("object_color", object_color),
            object_size=_check_lengths("object_size", object_size, [_OBJECT_SIZE_RANGE], "a width").item(),
            bin_color=check_color("bin_color", bin_color),
            bin_size=_check_lengths("bin_size", bin_size, bin_ranges, "(x, y, height)"),
            object_count=int(object_count),
        )
        if get_color_distance(self._targets.object_color / 255, self._targets.bin_color / 255) < SAME_COLOR_DISTANCE:
            raise InputError(
                f"object_color {object_color!r} and bin_color {bin_color!r} are too similar to see an object in the bin"
            )
        self._cameras = {FRONT: front_camera, WRIST: wrist_camera}
        for name, camera in self._cameras.items():
            if not isinstance(camera, CameraModel):
                raise InputError(f"{name}_camera must be a mjx_mm.CameraModel, got {camera!r}")
        self.policy = OnnxPolicy(policy, task_id=TIDY_CONTRACT.id, stage=TIDY_CONTRACT.stages[-1])
        self.policy(np.zeros(self.policy.observation_size))  # The first call opens a session.
        self.detector = Detector(detector)
        timeout = SECONDS_PER_OBJECT * object_count if timeout is None else timeout
        super().__init__(self.policy, use_degrees, calibration, max_squeeze, max_age, timeout)

    def reset(self) -> None:
        """Begin a new episode from wherever the robot is, with an empty map."""
        super().reset()
        self._estimator = Estimator(self._rig, self._cameras, self.detector, self._targets)
        self._job = TidyJob(self._rig, self._estimator, self.policy)
        self._image_monitors = {name: ImageMonitor(name, self._max_age) for name in self._cameras}
        self._used_at = dict.fromkeys(self._cameras, -np.inf)  # when each camera's last used image arrived
        self._pending_view: View | None = None
        self._last_readings: tuple[float, Readings] | None = None
        self._image_fault_since: float | None = None

    @property
    def phase(self) -> str:
        """One of "search", "approach", "grasp", "carry", "inspect" and "drop"."""
        return self._job.phase

    @property
    def placed_count(self) -> int:
        """How many objects the wrist camera has seen arrive in the bin."""
        return self._job.placed_count

    def step(self, observation: Mapping[str, Any], *, now: float | None = None) -> dict[str, float]:
        """Return LeRobot's action dict. It has no arm targets until the episode has had a usable arm reading.

        Args:
            observation: What `robot.get_observation` returned, with uint8 RGB images under "front" and "wrist".
            now: The time in seconds. By default, `time.monotonic()`.
        """
        return self._run_step(observation, now, lambda readings, now: self._advance_job(observation, readings, now))

    def _advance_job(self, observation: Mapping[str, Any], readings: Readings, now: float) -> None:
        self._check_readings(readings, now)
        motion = self._measure_motion(readings, now)
        if stop := rules.SafetyStop(rules.safety_stop(self._rig, _UPRIGHT_BASE, motion.uncommanded_speed).item()):
            self._end_episode(stop.name.lower())
            return

        # The base coasts during a camera's fault, so odometry comes before the images' check.
        previous_time, previous = self._last_readings or (now, readings)
        self._last_readings = now, readings
        duration = float(np.clip(now - previous_time, 0, HOST_WATCHDOG_TIMEOUT))
        measured = RobotState(readings.twist, readings.arm, motion.arm_velocity, readings.opening, self._rig.home)
        self._estimator.add_readings(now, duration, measured, float(motion.control.opening))
        base_motion = readings.twist * duration * [1, 1, TURN_RADIUS]
        self._image_monitors[FRONT].add_motion(base_motion)
        self._image_monitors[WRIST].add_motion(np.append(base_motion, TURN_RADIUS * (readings.arm - previous.arm)))

        self._use_image(self._read_images(observation, now), now)
        action = self._job.get_action(motion.control, motion.duration)
        if action is None:
            self._end_episode(str(self._job.result))
        else:
            self._apply_action(action, readings, motion)

    def _read_images(self, observation: Mapping[str, Any], now: float) -> dict[str, np.ndarray]:
        try:
            images = {name: self._read_image(observation, name, now) for name in self._cameras}
        except InputFault:
            if self._image_fault_since is None:
                self._image_fault_since = now
            self.done = now - self._image_fault_since >= _IMAGE_FAULT_TIMEOUT
            raise
        self._image_fault_since = None
        return images

    def _read_image(self, observation: Mapping[str, Any], name: str, now: float) -> np.ndarray:
        if observation.get(name) is None:
            raise InputFault(f"missing camera: the observation has no image under {name!r}")
        try:
            image = check_image(f"the {name} camera's image", observation[name])
        except InputError as error:
            raise InputFault(f"unreadable input: {error}") from None
        short_side, long_side = sorted(image.shape[:2])
        if short_side < _MIN_IMAGE_SIDE or long_side > _MAX_ASPECT_RATIO * short_side:
            raise InputFault(
                f"unreadable input: the {name} camera's image must have sides of at least {_MIN_IMAGE_SIDE} pixels, "
                f"in a ratio of at most {_MAX_ASPECT_RATIO:g}, got shape {image.shape}"
            )
        if name == FRONT and image.shape[0] > image.shape[1]:
            raise InputFault(f"unreadable input: the front camera's image must be landscape, got shape {image.shape}")
        self._image_monitors[name].check_image(image, now)
        return image

    def _use_image(self, images: Mapping[str, np.ndarray], now: float) -> None:
        """Detect in one image and update the estimate in the next step, which halves the longest step."""
        if self._pending_view:
            self._estimator.add_view(self._pending_view)
            self._job.add_view(self._pending_view)
            self._pending_view = None
            return
        for name in sorted(images, key=self._used_at.__getitem__):
            monitor = self._image_monitors[name]
            # A simulated camera has no noise, so at rest it repeats an image that is still current.
            received_at = now if now - monitor.changed_at > self._max_age else monitor.changed_at
            if received_at - self._used_at[name] >= _DETECTION_PERIOD and name in self._job.get_useful_cameras():
                self._used_at[name] = received_at
                self._pending_view = self._estimator.make_view(name, images[name], received_at)
                return
