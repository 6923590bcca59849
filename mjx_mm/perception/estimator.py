"""Fuse odometry, forward kinematics and images into the state of the room that the `tidy` policy reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mjx_mm.kernel import frames
from mjx_mm.kernel.frames import Pose
from mjx_mm.kernel.rig import Rig
from mjx_mm.kernel.tidy import RobotState, RoomState
from mjx_mm.perception.bin_contents import BinContents, measure_contents
from mjx_mm.perception.cameras import WRIST, CameraModel
from mjx_mm.perception.detector import Detector
from mjx_mm.perception.detector_format import PixelClass
from mjx_mm.perception.grasp import HeldObject, JawMonitor
from mjx_mm.perception.state_filter import StateFilter, get_yaw_matrix
from mjx_mm.perception.tracker import OBSTACLE_RADIUS, Track, Tracker
from mjx_mm.perception.views import View
from mjx_mm.util.tidy_contract import TIDY_CONTRACT

_SLOTS = TIDY_CONTRACT.observation
_TOUCH_DISTANCE = 0.055  # metres from the EEF within which the jaws may grasp or push an object
_PUSH_VARIANCE_RATE = 0.025**2  # m²/s of an object there
_MAX_HELD_OFFSET = 0.015  # metres from the EEF, along each axis
_DROP_STD = 0.025  # metres from where an object left the gripper
_MAX_OBSTACLE_MARGIN = 0.05  # metres by which an uncertain obstacle is enlarged
_OBSTACLE_GAP = 0.1  # metres that the gripper needs between an object and an obstacle
_MIN_CUE_AREA = 100  # pixels
_FAILURE_RADIUS = 0.08  # metres around a failed grasp
_UNSEEN_OBJECT_POSITION = np.array([-3.5, 0.0])  # in the base frame


@dataclass(frozen=True, eq=False)
class Targets:
    """What to look for. Colors run from 0 to 255, and sizes are in metres."""

    object_color: np.ndarray
    object_size: float
    bin_color: np.ndarray
    bin_size: np.ndarray
    object_count: int


class BinCue(NamedTuple):
    """The largest region of the bin's class that could not be measured, as when little of its outline is visible."""

    position: np.ndarray  # roughly, as a world xy
    area: int  # pixels


class Estimator:
    """`robot` is the state of the robot, with its estimated joint zeros applied."""

    robot: RobotState
    time: float  # of the last readings

    def __init__(self, rig: Rig, cameras: Mapping[str, CameraModel], detector: Detector, targets: Targets) -> None:
        self._rig = rig
        self._cameras = cameras
        self._detector = detector
        self.targets = targets
        self.filter = StateFilter(rig, cameras)
        self.tracker = Tracker(self.filter, targets.object_size, targets.bin_size)
        self._jaws = JawMonitor(targets.object_size)
        self.held: HeldObject | None = None
        self.bin_cue: BinCue | None = None
        self._failure_positions = np.zeros((0, 2))
        self.was_released_over_bin = False  # the object that was last held
        self.content_positions = np.zeros((0, 2))  # as `BinContents.positions`

    # Inputs

    def add_readings(self, time: float, duration: float, measured: RobotState, gripper_target: float) -> None:
        """`measured` has the encoders' values, and its `eef` is not read."""
        self.time = time
        self.filter.add_readings(time, duration, measured.twist, measured.arm_pos)
        arm = measured.arm_pos + self.filter.joint_zeros
        self.robot = measured._replace(arm_pos=arm, eef=self._rig.chain.tip(arm))
        self._jaws.add_reading(time, float(measured.opening), gripper_target)
        if self.held and not self._jaws.is_gripping:
            self._release_object(self.held)
        if self.held is None and (track := self.find_touched_object()):
            self.tracker.add_position_noise(track, _PUSH_VARIANCE_RATE * duration)
            if self._jaws.is_stalled:
                self._attach_object(track)

    def make_view(self, name: str, image: np.ndarray, received_at: float) -> View:
        """Run the detector. Pass the result to `add_view` before making another."""
        colors = np.array([self.targets.object_color, self.targets.bin_color])
        camera = self.filter.get_camera_state(name, received_at)
        return View(name, received_at, self._cameras[name], camera, image, self._detector, colors, self.robot.opening)

    def add_view(self, view: View) -> None:
        held_position = self._get_held_position(view)
        self.tracker.update(view, held_position)
        if self.held and held_position is not None and view.name == WRIST:
            is_object = view.logits[PixelClass.OBJECT] > 0
            is_seen = view.get_share(is_object, held_position, self.targets.object_size / 3) > 0.25
            self.held.hit_count += is_seen
            self.held.miss_count += not is_seen
        if self.get_bin() is None:
            self._update_bin_cue(view)

    def _update_bin_cue(self, view: View) -> None:
        for region in view.regions[PixelClass.BIN][:1]:
            is_largest = region.area > (self.bin_cue.area if self.bin_cue else _MIN_CUE_AREA)
            if is_largest and (near_side := view.get_floor_point(region)) is not None:
                to_centre = frames.unit(near_side - view.camera.position[:2]) * self.targets.bin_size[0] / 2
                self.bin_cue = BinCue(near_side + to_centre, region.area)

    # The gripper

    def _get_object_position(self, track: Track) -> np.ndarray:
        """In the base frame."""
        return np.append(self.get_base_position(track), self.tracker.get_scale(track) * self.targets.object_size / 2)

    def find_touched_object(self) -> Track | None:
        for track in self.get_loose_objects()[:1]:
            if np.linalg.norm(self._get_object_position(track) - self.robot.eef.pos) < _TOUCH_DISTANCE:
                return track
        return None

    def _attach_object(self, track: Track) -> None:
        offset = frames.relative(self.robot.eef, Pose(self._get_object_position(track), frames.IDENTITY)).pos
        offset[0] = self._jaws.get_closing_offset()
        offset = np.clip(offset, -_MAX_HELD_OFFSET, _MAX_HELD_OFFSET)
        is_round = self.tracker.get_yaw(track) is None
        self.held = HeldObject(offset, self.tracker.get_scale(track), is_round)
        self.tracker.remove_track(track)

    def _release_object(self, held: HeldObject) -> None:
        position = self.filter.transform_to_world(held.get_position(self.robot.eef)[:2])
        self.was_released_over_bin = self.is_over_bin(position)
        if not (self.was_released_over_bin or held.is_refuted):
            self.tracker.add_known_object(position, _DROP_STD, held.scale)
        self.held = None

    def _get_held_position(self, view: View) -> np.ndarray | None:
        """In the world frame, when the image was taken."""
        if self.held is None:
            return None
        camera = view.camera
        return camera.gripper_position + camera.gripper_rotation @ (self._rig.chain.pos[-1] + self.held.offset)

    # The map

    def get_base_position(self, track: Track) -> np.ndarray:
        return self.filter.transform_to_base(self.tracker.get_position(track))

    def get_bin(self) -> Track | None:
        """Return the candidate with the most evidence."""
        return max(self.tracker.get_confirmed(PixelClass.BIN), key=self.tracker.get_plausibility, default=None)

    def _get_bin_pose(self, bin_track: Track) -> np.ndarray:
        return np.append(self.tracker.get_position(bin_track), self.tracker.get_yaw(bin_track) or 0.0)

    def is_over_bin(self, position: np.ndarray) -> bool:
        """`position` is a world xy."""
        if (bin_track := self.get_bin()) is None:
            return False
        pose = self._get_bin_pose(bin_track)
        offset = (position - pose[:2]) @ get_yaw_matrix(pose[2])[:2, :2]
        return bool((abs(offset) < self.targets.bin_size[:2] / 2).all())

    def _is_at_obstacle(self, position: np.ndarray) -> bool:
        """An object there is a part of an obstacle of its color, or else out of the gripper's reach."""
        return any(
            np.linalg.norm(self.tracker.get_position(track) - position) < self._get_radius(track) + _OBSTACLE_GAP
            for track in self.tracker.get_confirmed(PixelClass.OBSTACLE)
        )

    def _get_radius(self, obstacle: Track) -> float:
        return OBSTACLE_RADIUS * self.tracker.get_scale(obstacle)

    def record_failed_grasp(self) -> None:
        """Prefer other objects to one at the gripper, which may be a pattern on the floor."""
        self._failure_positions = np.vstack([self._failure_positions, self._get_eef_position()])

    def _get_eef_position(self) -> np.ndarray:
        return self.filter.transform_to_world(self.robot.eef.pos[:2])

    def get_loose_objects(self) -> list[Track]:
        """Return the objects on the floor that have had the fewest failed grasps, the nearest to the gripper first."""
        costs = {}
        for track in self.tracker.get_confirmed(PixelClass.OBJECT):
            position = self.tracker.get_position(track)
            if not (self.is_over_bin(position) or self._is_at_obstacle(position)):
                failure_count = (np.linalg.norm(self._failure_positions - position, axis=1) < _FAILURE_RADIUS).sum()
                costs[track] = failure_count, np.linalg.norm(position - self._get_eef_position())
        tracks = sorted(costs, key=costs.__getitem__)
        return [track for track in tracks if costs[track][0] == costs[tracks[0]][0]]

    def get_obstacles(self) -> np.ndarray:
        """Return a row of x, y and radius for each, in the base frame, the nearest first."""
        rows = []
        for track in self.tracker.get_confirmed(PixelClass.OBSTACLE):
            margin = min(self.tracker.get_position_std(track), _MAX_OBSTACLE_MARGIN)
            rows.append([*self.get_base_position(track), self._get_radius(track) + margin])
        return np.reshape(sorted(rows, key=lambda row: np.hypot(row[0], row[1]) - row[2]), (-1, 3))

    def measure_contents(self, view: View, bin_track: Track) -> BinContents:
        bin_pose, targets = self._get_bin_pose(bin_track), self.targets
        return measure_contents(view, bin_pose, targets.bin_size, targets.object_size, self._get_held_position(view))

    def get_room(self, bin_track: Track) -> RoomState:
        """Return the estimate in the base frame. Its first object is the held one, or else the nearest."""
        size, heading = self.targets.object_size, self.filter.pose[2]
        bin_position = self.get_base_position(bin_track)
        bin_rotation = get_yaw_matrix(self._get_bin_pose(bin_track)[2] - heading)[:2, :2]
        rows = []  # of each object's position, face normal, width and height
        if self.held:
            face = frames.heading(self.robot.eef.quat) * (not self.held.is_round)
            rows.append([*self.held.get_position(self.robot.eef), *face, *[self.held.scale * size] * 2])
        for track in self.get_loose_objects()[: _SLOTS.object_slots - len(rows) - len(self.content_positions)]:
            yaw = self.tracker.get_yaw(track)
            face = np.zeros(2) if yaw is None else get_yaw_matrix(yaw - heading)[:2, 0]
            rows.append([*self._get_object_position(track), *face, *[self.tracker.get_scale(track) * size] * 2])
        # With other objects in its observation, the policy drops each into a corner of the bin.
        others = list(bin_position + self.content_positions @ get_yaw_matrix(heading)[:2, :2])
        if len(rows) == 1 and not others and self.targets.object_count > 1:
            others.append(_UNSEEN_OBJECT_POSITION)
        rows += [[*position, size / 2, 0, 0, size, size] for position in others]

        objects, object_mask = _fill_slots(np.reshape(rows, (-1, 7)), _SLOTS.object_slots)
        obstacles, obstacle_mask = _fill_slots(self.get_obstacles(), _SLOTS.obstacle_slots)
        return RoomState(
            bin_pos=bin_position,
            bin_heading=bin_rotation[:, 0],
            bin_size=self.targets.bin_size,
            object_mask=object_mask,
            object_pos=objects[:, :3],
            object_face=objects[:, 3:5],
            object_size=objects[:, 5:],
            obstacle_mask=obstacle_mask,
            obstacle_pos=obstacles[:, :2],
            obstacle_radius=obstacles[:, 2],
        )


def _fill_slots(rows: np.ndarray, slot_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first rows, padded with zeros, and the mask of the slots in use."""
    slots = np.zeros((slot_count, rows.shape[1]))
    slots[: len(rows)] = rows[:slot_count]
    return slots, np.arange(slot_count) < len(rows)
