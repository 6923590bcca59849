"""Run a policy on LeRobot's LeKiwi. This needs only NumPy and ONNX Runtime."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from mjx_mm.kernel import frames, rules
from mjx_mm.kernel.arrays import norm
from mjx_mm.kernel.frames import Pose
from mjx_mm.kernel.observation import Latches, World, eef_pose, observe
from mjx_mm.lerobot.controller import LeKiwiController
from mjx_mm.lerobot.grasp_search import GraspSearch
from mjx_mm.lerobot.safety import InputFault, PoseMonitor, Readings
from mjx_mm.policies.runner import OnnxPolicy
from mjx_mm.util.contract import CONTRACT, PICK_PLACE

_CUBE_SPEED_WINDOW = 0.25  # Seconds over which a tracker's jitter is averaged out.
_MAX_TRACKED_TILT = np.radians(10)  # An xyzw quaternion, read as wxyz, turns the base's heading into a tilt.


def _parse_pose(name: str, pose: Any) -> Pose:
    try:
        position, quaternion = pose
        position = np.array(position, float).reshape(3)
        quaternion = np.array(quaternion, float).reshape(4)
    except (TypeError, ValueError) as error:
        raise InputFault(f"unreadable input: {name}: {error!r}") from None
    if not (np.isfinite(position).all() and np.isfinite(quaternion).all()):
        raise InputFault(f"non-finite input: {name}")
    if abs(norm(quaternion) - 1) > 0.1:
        raise InputFault(f"the {name}'s quaternion is not of unit length")
    return Pose(position, frames.canonical(quaternion))


class LeKiwiBridge(LeKiwiController):
    """Call `step` in your control loop, and send what it returns to `robot.send_action`.

    `status` is "running", "success", "timeout", "stopped", the name of a safety stop, or why the last input was not
    used. Unless it is "running", the base is stopped and the arm is held.

    Args:
        policy: A policy file or a run's directory, of the built-in LeKiwi.
        use_degrees: The setting of the LeRobot host. If False, joints run from -100 to 100.
        calibration: The host's calibration, which is required without `use_degrees`.
        max_squeeze: How far the gripper's target may lead its jaws, as a fraction of their travel.
        max_age: Seconds after which an input is stale.
        timeout: Seconds from an episode's first `step` until it ends.

    Raises:
        InputError: An argument is out of range, or the policy is of another robot or task.
    """

    def __init__(
        self,
        policy: str | os.PathLike[str],
        *,
        use_degrees: bool,
        calibration: Mapping[str, Any] | None = None,
        max_squeeze: float = 0.06,
        max_age: float = 0.25,
        timeout: float = CONTRACT.max_steps * CONTRACT.control_dt,
    ) -> None:
        self.policy = OnnxPolicy(policy)
        self._stage = CONTRACT.stages.index(self.policy.metadata["stage"])
        super().__init__(self.policy, use_degrees, calibration, max_squeeze, max_age, timeout)

    def reset(self) -> None:
        super().reset()
        self.observation = np.zeros(CONTRACT.observation.size, np.float32)
        self._latches = Latches(np.array(False), np.array(0))
        self._mean_cube_position: np.ndarray | None = None
        self._pose_monitor = PoseMonitor()
        self._grasp_search = GraspSearch()

    def step(
        self,
        observation: Mapping[str, Any],
        *,
        base: tuple[Any, Any],
        cube: tuple[Any, Any],
        goal: Any,
        measured_at: float,
        now: float | None = None,
    ) -> dict[str, float]:
        """Return LeRobot's action dict. It has no arm targets until the episode has had a usable arm reading.

        Args:
            observation: What `robot.get_observation` returned.
            base: The position and wxyz quaternion of the base, with z = 0 on the floor.
            cube: The same for the cube.
            goal: The goal's position.
            measured_at: When the oldest of the inputs was measured, on the same clock as `now`.
            now: By default, `time.monotonic()`.
        """

        def advance(readings: Readings, now: float) -> None:
            poses = (
                _parse_pose("base", base),
                _parse_pose("cube", cube),
                _parse_pose("goal", (goal, frames.IDENTITY)),
            )
            if measured_at is None or not abs(now - measured_at) <= self._max_age:
                raise InputFault("stale input")
            self._check_readings(readings, now)
            self._act(now, readings, *poses)

        return self._run_step(observation, now, advance)

    def _add_base_command(self, displacement: np.ndarray) -> None:
        super()._add_base_command(displacement)
        self._pose_monitor.add_base_command(displacement)

    def _act(self, now: float, readings: Readings, base: Pose, cube: Pose, goal: Pose) -> None:
        rig = self._rig
        motion = self._measure_motion(readings, now)
        if stop := rules.SafetyStop(rules.safety_stop(rig, base, motion.uncommanded_speed).item()):
            self._end_episode(stop.name.lower())
            return
        if frames.rotate(base.quat, frames.Z)[2] < np.cos(_MAX_TRACKED_TILT):
            raise InputFault("the base is not level: its quaternion must be wxyz, with z up")
        self._pose_monitor.check_pose(base)

        vx, vy, wz = readings.twist
        linear_velocity, angular_velocity = frames.rotate(base.quat, np.array([[vx, vy, 0], [0, 0, wz]]))
        eef = eef_pose(rig, base, readings.arm)
        world = World(
            base,
            linear_velocity,
            angular_velocity,
            readings.arm,
            motion.arm_velocity,
            readings.opening,
            eef,
            cube,
            goal,
        )
        mean_position = cube.pos if self._mean_cube_position is None else self._mean_cube_position
        weight = min(1, motion.elapsed / _CUBE_SPEED_WINDOW)
        self._mean_cube_position = mean_position + weight * (cube.pos - mean_position)
        cube_speed = norm(cube.pos - self._mean_cube_position) / _CUBE_SPEED_WINDOW
        self._latches = rules.advance(rig, world, cube_speed, self._latches, self._stage)
        if rules.succeeded(self._latches, stop):
            self._end_episode("success")
            return

        is_grasping = self._stage == PICK_PLACE and not self._latches.lifted
        shifted_world = self._grasp_search.shift_targets(world, motion.duration * is_grasping)
        self.observation = observe(rig, shifted_world, motion.control, self._latches)
        self._apply_action(self.policy(self.observation), readings, motion)
