"""What every controller of LeRobot's LeKiwi shares: its dicts and units, the safety monitor, and smooth commands."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mjx_mm.kernel import action as actions
from mjx_mm.kernel.rig import Rig
from mjx_mm.lerobot.safety import InputFault, Readings, ReadingsMonitor, get_uncommanded_speed
from mjx_mm.policies import SHIPPED_POLICY
from mjx_mm.policies.runner import OnnxPolicy
from mjx_mm.util.contract import CONTRACT
from mjx_mm.util.errors import InputError

JOINTS = tuple(f"arm_{name}" for name in ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"))
POSITION_KEYS = tuple(f"{name}.pos" for name in (*JOINTS, "arm_gripper"))
VELOCITY_KEYS = ("x.vel", "y.vel", "theta.vel")
MESSAGE_KEY = "observation.state"  # LeKiwiClient returns the same array under this key until a message arrives.
TWIST_UNITS = np.array([1, 1, np.pi / 180])
_RADIANS_PER_TICK = 2 * np.pi / 4095
_MAX_STEP_DURATION = 0.1  # Seconds. A late call advances the targets by no more than this.
HOST_WATCHDOG_TIMEOUT = 0.5  # Seconds after which LeRobot's host stops a base that gets no commands.
_MAX_RANGE_EXCESS = np.radians(25)  # The wrist roll reads up to 180 degrees, which is 23 outside the policy's range.


def _get_radians_per_unit(use_degrees: bool, calibration: Mapping[str, Any] | None) -> np.ndarray:
    """Both conventions put zero at the middle of the calibrated range, and ±100 is that range's ends."""
    if use_degrees:
        return np.full(len(JOINTS), np.pi / 180)
    try:
        entries = [(calibration or {})[joint] for joint in JOINTS]
        motors = [entry if isinstance(entry, Mapping) else vars(entry) for entry in entries]
        tick_counts = np.array([motor["range_max"] - motor["range_min"] for motor in motors], float)
    except (KeyError, TypeError):
        raise InputError(
            f"without use_degrees, calibration must be the host's, with range_min and range_max for {', '.join(JOINTS)}"
        ) from None
    if not (tick_counts > 0).all():
        raise InputError(f"calibration: range_max - range_min must be positive, got {tick_counts.tolist()}")
    return tick_counts * _RADIANS_PER_TICK / 200


def _load_built_in_rig(policy: OnnxPolicy) -> Rig:
    """Refuse a policy of any robot but the built-in LeKiwi. An imported one may share its id, but not its zeros."""
    built_in = OnnxPolicy(SHIPPED_POLICY).metadata
    policy.require(robot_id=built_in["robot_id"])
    if policy.metadata["robot_sha256"] != built_in["robot_sha256"]:
        raise InputError(f"{policy.path}: robot_sha256 is of an imported robot, not of the built-in lekiwi")
    rig = Rig.from_json(policy.metadata["rig"])
    built_in_rig = Rig.from_json(built_in["rig"])
    probe = built_in_rig.arm_max / 2  # No joint is at zero, so a reversed axis changes the EEF's pose.
    if not np.allclose(np.hstack(rig.chain.tip(probe)), np.hstack(built_in_rig.chain.tip(probe)), atol=1e-4):
        raise InputError(f"{policy.path}: rig has other kinematics than the built-in lekiwi")
    return rig


class Motion(NamedTuple):
    """What follows from the readings of this step and of the last one that was acted on."""

    time: float
    elapsed: float  # seconds since that step
    duration: float  # seconds by which this step advances the targets
    arm_velocity: np.ndarray
    uncommanded_speed: np.ndarray  # of each arm joint
    control: actions.Control  # before this step's action


class LeKiwiController:
    """A subclass's `step` calls `_run_step`. `LeKiwiBridge` documents the arguments."""

    def __init__(
        self,
        policy: OnnxPolicy,
        use_degrees: bool,
        calibration: Mapping[str, Any] | None,
        max_squeeze: float,
        max_age: float,
        timeout: float,
    ) -> None:
        if not 0 < max_squeeze <= 1:
            raise InputError(f"max_squeeze must be in (0, 1], got {max_squeeze}")
        for name, seconds in ("max_age", max_age), ("timeout", timeout):
            if not 0 < seconds < np.inf:
                raise InputError(f"{name} must be a positive, finite number of seconds, got {seconds}")
        self._rig = _load_built_in_rig(policy)
        self._position_units = np.append(_get_radians_per_unit(use_degrees, calibration), 0.01)
        self._max_squeeze = max_squeeze
        self._max_age = max_age
        self._timeout = timeout
        self._readings_monitor = ReadingsMonitor(max_age)  # The link's state outlasts an episode.
        self.reset()

    def reset(self) -> None:
        """Begin a new episode from wherever the robot is."""
        self.status = "running"
        self.done = False
        self._control: actions.Control | None = None
        self._last_arm_sample: tuple[float, np.ndarray] | None = None
        self._started_at: float | None = None
        self._commanded_at = 0.0
        self._commanded_positions: np.ndarray | None = None
        self._commanded_twist = np.zeros(3)
        self._readings_monitor.reset_commands()

    def stop(self) -> dict[str, float]:
        """End the episode, and return the action that stops the base and holds the arm."""
        return self._end_episode(self.status if self.done else "stopped")

    def _run_step(
        self, observation: Mapping[str, Any], now: float | None, advance: Callable[[Readings, float], None]
    ) -> dict[str, float]:
        """`advance` calls `_check_readings`, and then `_apply_action` or `_end_episode`, or raises `InputFault`."""
        now = time.monotonic() if now is None else now
        if self.done:
            return self._hold_position(self.status)
        if not np.isfinite(now):
            return self._hold_position("non-finite input: now")
        if self._started_at is None:
            self._started_at = now
        if now - self._started_at >= self._timeout:
            return self._end_episode("timeout" if self.status == "running" else f"timeout: {self.status}")
        self._add_base_command(self._commanded_twist * np.clip(now - self._commanded_at, 0, HOST_WATCHDOG_TIMEOUT))
        self._commanded_at = now
        try:
            readings = self._parse_readings(observation)
            self._readings_monitor.update(readings, now)
            if self._control is None:
                self._set_initial_hold(readings)
            advance(readings, now)
        except InputFault as fault:
            return self._hold_position(str(fault))
        return self._format_action()

    def _add_base_command(self, displacement: np.ndarray) -> None:
        """Record the motion that the last command asked for."""
        self._readings_monitor.add_base_command(displacement)

    def _parse_readings(self, observation: Mapping[str, Any]) -> Readings:
        try:
            positions = np.array([observation[key] for key in POSITION_KEYS], float).reshape(len(POSITION_KEYS))
            twist = np.array([observation[key] for key in VELOCITY_KEYS], float).reshape(len(VELOCITY_KEYS))
        except (KeyError, TypeError, ValueError) as error:
            raise InputFault(f"unreadable input: observation: {error!r}") from None
        if not (np.isfinite(positions).all() and np.isfinite(twist).all()):
            raise InputFault("non-finite input: observation")
        return Readings(positions * self._position_units, twist * TWIST_UNITS, observation.get(MESSAGE_KEY))

    def _set_initial_hold(self, readings: Readings) -> None:
        """Until the first valid input, hold the measured pose, unless it may be a repeat from the last episode.

        A held arm sags a little, so the targets follow only a reading that is far from them.
        """
        if self._readings_monitor.is_unchanged:
            return
        held = self._commanded_positions
        if held is None or np.abs(readings.positions - held).max() > CONTRACT.action.arm_lead:
            self._commanded_positions = readings.positions

    def _check_readings(self, readings: Readings, now: float) -> None:
        self._readings_monitor.check_readings(now)
        arm = readings.arm
        excess = np.abs(arm - np.clip(arm, self._rig.arm_min, self._rig.arm_max))
        if excess.max() > _MAX_RANGE_EXCESS:
            joint = JOINTS[excess.argmax()]
            raise InputFault(
                f"{joint} reads {np.degrees(excess.max()):.0f} degrees out of range: check the calibration"
            )

    def _get_last_command(self, readings: Readings) -> np.ndarray:
        commanded_positions = readings.positions if self._control is None else self._commanded_positions
        assert commanded_positions is not None
        return commanded_positions

    def _measure_motion(self, readings: Readings, now: float) -> Motion:
        previous_time, previous_arm = self._last_arm_sample or (now - CONTRACT.control_dt, readings.arm)
        elapsed = max(now - previous_time, 1e-3)
        speed_interval = max(elapsed, CONTRACT.control_dt)
        arm_target = self._get_last_command(readings)[:-1]
        return Motion(
            time=now,
            elapsed=elapsed,
            duration=min(elapsed, _MAX_STEP_DURATION) if self.status == "running" else CONTRACT.control_dt,
            arm_velocity=(readings.arm - previous_arm) / speed_interval,
            uncommanded_speed=get_uncommanded_speed(readings.arm, previous_arm, arm_target, speed_interval),
            control=self._control or actions.at_rest(readings.arm, readings.opening),
        )

    def _apply_action(self, action: np.ndarray, readings: Readings, motion: Motion) -> None:
        """The integrators jump when they are clipped to a joint's range or to a reading. The commands must not."""
        commanded_positions = self._get_last_command(readings)
        self._control = control = actions.integrate(self._rig, motion.control, action, readings.arm, motion.duration)
        lead = CONTRACT.action.arm_lead
        arm_target = np.clip(control.arm_target, readings.arm - lead, readings.arm + lead)
        gripper_target = max(control.opening, readings.opening - self._max_squeeze)
        max_change = np.append(self._rig.arm_speed, CONTRACT.action.gripper_speed) * motion.duration
        change = np.clip(np.append(arm_target, gripper_target) - commanded_positions, -max_change, max_change)
        self._readings_monitor.add_arm_command(change[:-1])
        self._commanded_positions = commanded_positions + change
        self._commanded_twist = control.applied[actions.BASE] * actions.BASE_SPEED
        self._last_arm_sample = motion.time, readings.arm
        self.status = "running"

    def _end_episode(self, status: str) -> dict[str, float]:
        self.done = True
        return self._hold_position(status)

    def _hold_position(self, status: str) -> dict[str, float]:
        """Repeat the last targets, which keep a grasped object in the gripper. The base will accelerate from rest."""
        self.status = status
        self._commanded_twist = np.zeros(3)
        if self._control:
            self._control = self._control._replace(applied=np.zeros_like(self._control.applied))
        return self._format_action()

    def _format_action(self) -> dict[str, float]:
        velocities = dict(zip(VELOCITY_KEYS, (self._commanded_twist / TWIST_UNITS).tolist(), strict=True))
        if self._commanded_positions is None:
            return velocities
        positions = self._commanded_positions / self._position_units
        return dict(zip(POSITION_KEYS, positions.tolist(), strict=True)) | velocities
