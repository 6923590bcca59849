"""Actions that take the arm to a pose and the base to a point, clear of the estimated obstacles and the bin."""

import numpy as np

from mjx_mm.kernel import avoidance, frames
from mjx_mm.kernel.action import BASE_SPEED, Control, as_action
from mjx_mm.kernel.avoidance import HARD_COST, SOFT_COST
from mjx_mm.kernel.rig import Footprint, Rig
from mjx_mm.perception.estimator import Estimator
from mjx_mm.util.contract import CONTRACT

FOOTPRINT = Footprint(0.1519, np.array([0.0717, 0.0684, 0.0567, 0.0581, 0.1034]))  # of the built-in LeKiwi
_OPEN_GRIPPER = 0.65  # of its travel, like the next
_SQUEEZE = 0.09
_JOINT_GAIN = 6.0  # per second, like the next
_BASE_GAIN = 3.0
_RIM_CLEARANCE = 0.02  # metres, like the rest
_BIN_MARGIN = 0.04  # between the base and the bin's circumcircle, as the policy keeps it
_MIN_DETOUR_LENGTH = 0.1


class ScriptedMotion:
    """Set `control` before each step. Its targets are true joint angles, and twists are in action units."""

    control: Control

    def __init__(self, rig: Rig, estimator: Estimator) -> None:
        self._rig = rig
        self._estimator = estimator
        self._bin_radius = float(np.linalg.norm(estimator.targets.bin_size[:2]) / 2)
        self.drop_distance = max(FOOTPRINT.base_radius + _BIN_MARGIN + self._bin_radius, rig.standoff)

    def get_pose_error(self, arm_pose: np.ndarray) -> float:
        """Return the largest error of a joint, in radians."""
        return float(np.abs(arm_pose - self._estimator.robot.arm_pos).max())

    def make_action(self, twist: np.ndarray, arm_pose: np.ndarray, should_release: bool = False) -> np.ndarray:
        """The gripper opens, unless it holds an object and `should_release` is False."""
        robot, discs = self._estimator.robot, self._get_discs()
        hand_costs = discs.costs.copy()
        hand_costs[-1] *= robot.eef.pos[2] < self._estimator.targets.bin_size[2] + _RIM_CLEARANCE
        barriers = avoidance.get_robot_barriers(discs, discs._replace(costs=hand_costs), FOOTPRINT, robot.eef.pos[:2])
        arm = _JOINT_GAIN * (arm_pose - self.control.arm_target) / self._rig.arm_speed
        opening = robot.opening - _SQUEEZE if self._estimator.held and not should_release else _OPEN_GRIPPER
        gripper = _JOINT_GAIN * (opening - self.control.opening) / CONTRACT.action.gripper_speed
        twist = avoidance.limit_twist(twist, barriers, np.ones(3))
        return as_action(twist, arm / max(1, np.abs(arm).max()), np.clip(gripper, -1, 1))

    def get_approach_twist(self, point: np.ndarray, standoff: float, side_offset: float = 0.0) -> np.ndarray:
        """Return the twist that brings a point to `standoff` ahead and `side_offset` left. The base turns first."""
        gap = np.linalg.norm(point) - standoff
        direction = frames.unit(point)
        if gap > _MIN_DETOUR_LENGTH:
            direction = avoidance.find_detour(self._get_discs(), FOOTPRINT, point, standoff)
        angle = frames.bearing(direction) - side_offset / max(np.linalg.norm(point), 0.1)
        speed = np.clip(_BASE_GAIN * gap / BASE_SPEED[0], -1, 1) * np.clip(2 - 2 * abs(angle), 0, 1)
        return np.append(speed * direction, np.clip(_BASE_GAIN * angle / BASE_SPEED[2], -1, 1))

    def _get_discs(self) -> avoidance.Discs:
        """Return the loose objects, the obstacles, and last the bin, in the base frame."""
        estimator = self._estimator
        radius = estimator.targets.object_size / 2
        rows = [[*estimator.get_base_position(track), radius, SOFT_COST] for track in estimator.get_loose_objects()]
        rows += [[*obstacle, HARD_COST] for obstacle in estimator.get_obstacles()]
        if bin_track := estimator.get_bin():
            rows.append([*estimator.get_base_position(bin_track), self._bin_radius, HARD_COST])
        elif estimator.bin_cue:
            rows.append([*estimator.filter.transform_to_base(estimator.bin_cue.position), self._bin_radius, HARD_COST])
        else:
            rows.append([0.0] * 4)
        table = np.array(rows)
        return avoidance.Discs(table[:, :2], table[:, 2], table[:, 3])

    def get_world_discs(self) -> np.ndarray:
        """Return a row of x, y and radius for each object, each obstacle and the bin."""
        transform = self._estimator.filter.transform_to_world
        rows = [[*transform(centre), radius] for centre, radius, cost in zip(*self._get_discs(), strict=True) if cost]
        return np.reshape(rows, (-1, 3))
