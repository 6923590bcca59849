"""The sequence of a tidy job: search, pick, look at the bin, drop, and check.

The `tidy` policy approaches, grasps, carries and drops. The motions between those point the cameras.
"""

from collections.abc import Callable, Generator

import numpy as np

from mjx_mm.kernel import frames, tidy
from mjx_mm.kernel.action import Control
from mjx_mm.kernel.rig import Rig
from mjx_mm.lerobot.scripted_motion import ScriptedMotion
from mjx_mm.lerobot.search import SearchMap
from mjx_mm.perception.bin_contents import BinContents
from mjx_mm.perception.cameras import FRONT, WRIST
from mjx_mm.perception.estimator import Estimator
from mjx_mm.perception.tracker import Track
from mjx_mm.perception.views import View
from mjx_mm.util.tidy_contract import TIDY_CONTRACT

type Steps[Result] = Generator[np.ndarray, None, Result]  # It yields one action for each step.

SCAN_POSE = np.array([0.0, -0.9, 0.45, 1.42, 0.0])  # The wrist camera sees the floor that the front one cannot.
_OSCILLATION_AMPLITUDES = np.array([0.08, 0, 0, 0, 0])  # radians
_OSCILLATION_RATE = 2.0  # rad/s
_INSPECTION_POSE = np.array([0.0, 0.0, -0.1, 1.58, 0.0])  # It looks down into the bin.
_INSPECTION_OFFSET = -0.07  # metres to the left of the arm at which the bin is in the middle of that view
_HELD_INSPECTION_OFFSET = 0.01  # the same while an object covers its lower half
_SCAN_ANGLE = 2 * np.pi - 0.4  # The cameras' width covers the rest.
_GRASP_TIMEOUT = 7.0  # seconds beside an object
_DROP_TIMEOUT = 7.0  # seconds at the bin, like the next
_INSPECTION_TIMEOUT = 6.0
_DRIVE_TIMEOUT = 18.0  # seconds for one drive or one scan
_RAISE_TIMEOUT = 2.5  # seconds, like the next two
_FALL_DURATION = 0.4
_MAX_DETECTION_AGE = 0.6  # for which a grasp goes on while the wrist camera does not see the object
_INSPECTION_IMAGE_COUNT = 3
_MIN_ADDED_AREA = 0.35  # by which an object increases `BinContents.area`
_MAX_SCAN_COUNT = 8  # in a row that find nothing


class TidyJob:
    """`phase` names what it is doing, and `placed_count` how many objects it has seen arrive in the bin."""

    def __init__(self, rig: Rig, estimator: Estimator, policy: Callable[[np.ndarray], np.ndarray]) -> None:
        self._rig = rig
        self._estimator = estimator
        self._policy = policy
        self._motion = ScriptedMotion(rig, estimator)
        self._search_map = SearchMap()
        self._time = 0.0  # It stops while the robot is held.
        self._contents: list[BinContents] | None = None  # collected during an inspection
        self._known_area = 0.0  # of the bin's contents, before the next object
        self._initial_count = 0  # of the objects that were in the bin at the start
        self._release_count = 0  # over the bin
        self._is_drop_unconfirmed = False  # whether an object that was dropped over the bin has not been seen since
        self._steps = self._run_sequence()
        self.phase = "search"
        self.placed_count = 0
        self.result: str | None = None

    def get_action(self, control: Control, duration: float) -> np.ndarray | None:
        """Return the contract's action, or None once there is a `result`."""
        self._motion.control = control._replace(arm_target=control.arm_target + self._estimator.filter.joint_zeros)
        self._time += duration
        try:
            return next(self._steps)
        except StopIteration as stop:
            self.result = stop.value
            return None

    def get_useful_cameras(self) -> tuple[str, ...]:
        """During a grasp or a drop, the gripper or the bin fills the front camera's view."""
        return (WRIST,) if self.phase in ("grasp", "drop") else (FRONT, WRIST)

    def add_view(self, view: View) -> None:
        bin_track = self._estimator.get_bin()
        is_bin_seen = view.name == WRIST and bin_track and bin_track.seen_at.get(WRIST) == view.received_at
        if self._contents is not None and bin_track and is_bin_seen:
            self._contents.append(self._estimator.measure_contents(view, bin_track))

    # The sequence

    def _run_sequence(self) -> Steps[str]:
        estimator = self._estimator
        yield from self._scan_room(is_full_turn=True)
        while self.placed_count < estimator.targets.object_count:
            if not self._has_targets():
                if not (yield from self._search_targets()):
                    return "no object found" if estimator.get_bin() else "no bin found"
            elif estimator.held and estimator.held.is_confirmed:
                yield from self._deliver_object()
            elif (yield from self._approach_object()):
                yield from self._grasp_object()
        return "success"

    def _has_targets(self) -> bool:
        estimator = self._estimator
        return bool(estimator.get_bin() and (estimator.held or estimator.get_loose_objects()))

    def _search_targets(self) -> Steps[bool]:
        """Return whether anything was found."""
        for index in range(_MAX_SCAN_COUNT):
            if index or self.phase != "search":
                yield from self._scan_room(is_full_turn=False)
            if self._has_targets():
                return True
            if self._is_drop_unconfirmed and index % 2 == 0 and (yield from self._check_drop()):
                return True
            self.phase = "search"
            yield from self._drive_to_viewpoint()
        return False

    def _scan_room(self, is_full_turn: bool) -> Steps[None]:
        """Turn once around. Unless `is_full_turn`, stop when the targets are known."""
        self.phase = "search"
        state_filter = self._estimator.filter
        deadline = self._time + _DRIVE_TIMEOUT
        start_heading = state_filter.pose[2]
        while state_filter.pose[2] - start_heading < _SCAN_ANGLE and self._time < deadline:
            if self._has_targets() and not is_full_turn:
                return
            is_raised = self._motion.get_pose_error(SCAN_POSE) < 0.45
            yield self._motion.make_action(frames.Z * is_raised, self._get_scan_pose())
        self._search_map.add_scan(state_filter.pose[:2], self._motion.get_world_discs())

    def _get_scan_pose(self) -> np.ndarray:
        """The arm oscillates: at a steady speed no other reading changes, and the link would seem frozen."""
        return SCAN_POSE + _OSCILLATION_AMPLITUDES * np.sin(_OSCILLATION_RATE * self._time)

    def _drive_to_viewpoint(self) -> Steps[None]:
        state_filter = self._estimator.filter
        cue = None if self._estimator.get_bin() else self._estimator.bin_cue
        discs = self._motion.get_world_discs()
        viewpoint = self._search_map.choose_viewpoint(state_filter.pose[:2], discs, cue.position if cue else None)
        deadline = self._time + _DRIVE_TIMEOUT
        while self._time < deadline and not self._has_targets():
            offset = state_filter.transform_to_base(viewpoint)
            if np.linalg.norm(offset) < 0.06:
                break
            yield self._motion.make_action(self._motion.get_approach_twist(offset, 0.0), self._get_scan_pose())
        self._estimator.bin_cue = None

    def _approach_object(self) -> Steps[bool]:
        """Return whether the gripper has reached an object."""
        self.phase = "approach"
        estimator, motion, default_pose = self._estimator, self._motion, self._rig.arm_default
        deadline = self._time + _DRIVE_TIMEOUT
        is_lowered = False  # The policy was trained from near the default pose.
        while self._has_targets():
            if estimator.held or estimator.find_touched_object():
                return True
            if self._time > deadline:  # A false obstacle may block the path.
                yield from self._scan_room(is_full_turn=True)
                break
            is_lowered |= motion.get_pose_error(default_pose) < 0.2
            if is_lowered:
                yield self._run_policy()
            else:
                offset = estimator.get_base_position(estimator.get_loose_objects()[0])
                yield motion.make_action(motion.get_approach_twist(offset, self._rig.standoff + 0.05), default_pose)
        return False

    def _grasp_object(self) -> Steps[None]:
        """End with an object in the air, or with the gripper raised after a failed attempt."""
        self.phase = "grasp"
        estimator = self._estimator
        deadline = self._time + _GRASP_TIMEOUT
        seen_at = self._time  # when the gripper was last away from the object, or the wrist camera saw that
        while self._has_targets() and self._time < deadline:
            if held := estimator.held:
                if held.is_confirmed and held.get_position(estimator.robot.eef)[2] > estimator.targets.object_size:
                    return
                if held.is_refuted:
                    break
            track = None if held else estimator.find_touched_object()
            if track is None or estimator.time - track.seen_at.get(WRIST, -np.inf) < _MAX_DETECTION_AGE:
                seen_at = self._time
            elif self._time - seen_at > _MAX_DETECTION_AGE:
                yield from self._verify_track(track)
                return
            yield self._run_policy()
        estimator.record_failed_grasp()
        yield from self._raise_gripper()

    def _verify_track(self, track: Track) -> Steps[None]:
        """Raise the gripper, and remove `track` unless the wrist camera measures it from there."""
        hit_count = track.hit_count
        yield from self._raise_gripper()
        if track.hit_count < hit_count + 2 and track in self._estimator.tracker.tracks:
            self._estimator.tracker.remove_track(track)

    def _raise_gripper(self) -> Steps[None]:
        """Open the gripper and raise it. The policy has no memory, and would repeat a failed attempt."""
        deadline = self._time + _RAISE_TIMEOUT
        while self._time < deadline:
            yield self._motion.make_action(-0.15 * frames.X, _INSPECTION_POSE, should_release=True)
            if self._motion.get_pose_error(_INSPECTION_POSE) < 0.15 and not self._estimator.held:
                return

    def _deliver_object(self) -> Steps[None]:
        estimator = self._estimator
        self.phase = "carry"
        self._is_drop_unconfirmed = False
        deadline = self._time + _DRIVE_TIMEOUT
        while estimator.held and self._time < deadline and (bin_track := estimator.get_bin()):
            offset = estimator.get_base_position(bin_track)
            if np.linalg.norm(offset) < self._motion.drop_distance + 0.16 and abs(frames.bearing(offset)) < 0.7:
                break
            yield self._run_policy()
        contents = (yield from self._inspect_bin()) if estimator.held else None
        if estimator.held and contents:
            self._known_area = max(self._known_area, contents.area)
            if not self._release_count:
                self._initial_count = contents.object_count
            yield from self._drop_object()
        if not estimator.held and estimator.was_released_over_bin:
            self._is_drop_unconfirmed = True
            self._release_count += 1
            yield from self._check_drop()

    def _drop_object(self) -> Steps[None]:
        self.phase = "drop"
        estimator = self._estimator
        deadline = self._time + _DROP_TIMEOUT
        while estimator.held and self._motion.get_pose_error(self._rig.arm_default) > 0.25 and self._time < deadline:
            yield self._motion.make_action(np.zeros(3), self._rig.arm_default)
        while estimator.held and estimator.get_bin() and self._time < deadline:
            yield self._run_policy()
        release_time = self._time
        while not estimator.held and self._time < release_time + _FALL_DURATION:
            yield self._motion.make_action(np.zeros(3), self._motion.control.arm_target)

    def _check_drop(self) -> Steps[bool]:
        """Count the last dropped object if the bin's contents have grown, and earlier ones that are now distinct."""
        if (contents := (yield from self._inspect_bin())) is None:
            return False
        has_grown = contents.area >= self._known_area + _MIN_ADDED_AREA
        distinct_count = min(contents.object_count - self._initial_count, self._release_count)
        placed_count = max(self.placed_count + has_grown, distinct_count)
        if placed_count == self.placed_count:
            return False
        self._is_drop_unconfirmed = False
        self._known_area = contents.area
        self.placed_count = int(placed_count)
        return True

    def _inspect_bin(self) -> Steps[BinContents | None]:
        """If the wrist camera cannot measure the bin, remove its track and return None."""
        self.phase = "inspect"
        estimator = self._estimator
        deadline = self._time + _DRIVE_TIMEOUT
        contents: list[BinContents] = []
        while (bin_track := estimator.get_bin()) and len(contents) < _INSPECTION_IMAGE_COUNT:
            if self._time > deadline:
                estimator.tracker.remove_track(bin_track)
                break
            offset = estimator.get_base_position(bin_track)
            side_offset = _HELD_INSPECTION_OFFSET if estimator.held else _INSPECTION_OFFSET
            error = offset - [self._motion.drop_distance, side_offset]
            if np.linalg.norm(error) < 0.1:
                deadline = min(deadline, self._time + _INSPECTION_TIMEOUT)
            is_in_view = np.linalg.norm(error) < 0.03 and self._motion.get_pose_error(_INSPECTION_POSE) < 0.12
            self._contents = contents if is_in_view else None
            twist = self._motion.get_approach_twist(offset, self._motion.drop_distance, side_offset)
            yield self._motion.make_action(twist, _INSPECTION_POSE)
        self._contents = None
        if len(contents) < _INSPECTION_IMAGE_COUNT:
            return None
        median = sorted(contents, key=lambda each: each.area)[len(contents) // 2]
        if not estimator.held:  # A held object hides a part of the bin.
            estimator.content_positions = median.positions[: TIDY_CONTRACT.observation.object_slots - 1]
        return median

    def _run_policy(self) -> np.ndarray:
        estimator = self._estimator
        bin_track = estimator.get_bin()
        assert bin_track is not None
        return self._policy(
            tidy.observe(self._rig, estimator.robot, self._motion.control, estimator.get_room(bin_track))
        )
