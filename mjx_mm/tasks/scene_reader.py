"""Decode a privileged observation for any object of the scene, and any destination of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mjx_mm.kernel import frames
from mjx_mm.kernel.arrays import Array, namespace, ramp
from mjx_mm.kernel.avoidance import HARD_COST, Discs
from mjx_mm.kernel.frames import Pose
from mjx_mm.kernel.observation import World, decode
from mjx_mm.kernel.rig import Rig
from mjx_mm.scene.config import START_GAP, SceneConfig
from mjx_mm.tasks.base_frame import BaseFrameState, transform_to_base_frame
from mjx_mm.util.contract import CONTRACT

CARRY_RISE = CONTRACT.lift.height + 0.02
MAX_TOLERANCE = 0.03
POSE_SIZE = 7
_CLEARANCE = 0.015  # metres between a carried object and the top of its destination


@dataclass(frozen=True)
class Destination:
    """Where an object is to be released. Lengths are in metres, and heights are from its final position."""

    offset: float  # of the object's final position above the destination's frame
    tolerance: float  # the horizontal error within which it is released
    clearance: float  # the height that it keeps until it is within about that tolerance
    radius: float  # the horizontal distance within which it is above the destination
    carry_height: float
    release_height: float  # below which the jaws open

    def get_path_height(self, gap: Array, descent_length: float) -> Array:
        """Return the object's height at the horizontal distance `gap`."""
        final_descent = self.clearance * ramp(gap, 0.4 * self.tolerance, 1.2 * self.tolerance)
        descent = (self.carry_height - self.clearance) * ramp(gap, self.radius, self.radius + descent_length)
        return final_descent + descent


class SceneReader:
    """The privileged observation is the contract's, then the pose in the base frame of each of `other_names`."""

    def __init__(self, rig: Rig, config: SceneConfig, object_name: str | None, goal_name: str | None) -> None:
        self.rig = rig
        self.config = config
        self.object_name = object_name
        self.goal_name = goal_name
        observed_names = {object_name, goal_name if goal_name in config.markers else None}
        self.other_names = [name for name in config.entities if name not in observed_names]

    def get_extents(self, name: str) -> tuple[float, float, float]:
        """Return an entity's full sizes along x, y and z. A marker has none."""
        if name in self.config.markers:
            return 0.0, 0.0, 0.0
        return self.config.solids[name].shape.extents

    def get_object_names(self, name: str) -> list[str]:
        """Return the objects that a skill on `name` may act on."""
        return [name] if name in self.config.objects else []

    def is_round(self, name: str | None) -> bool:
        return name is not None and name in self.config.objects and self.config.objects[name].shape.is_round

    def get_destination(self, name: str, destination_name: str) -> Destination:
        """Describe the release of object `name` at a marker, or on or in another entity."""
        *object_footprint, object_height = self.get_extents(name)
        *footprint, height = self.get_extents(destination_name)
        offset = clearance = 0.0
        tolerance = MAX_TOLERANCE
        radius = 0.02
        release_height = 0.023
        if destination_name not in self.config.markers:
            top_offset = self.config.get_top_offset(destination_name)
            offset = top_offset + object_height / 2 + START_GAP
            clearance = _CLEARANCE + height / 2 - top_offset
            tolerance = min(MAX_TOLERANCE, min(footprint) / 4)
            radius = (math.hypot(*footprint) + math.hypot(*object_footprint)) / 2
            release_height = 0.014
        final_height = self.config.get_rest_height(destination_name) + offset
        carry_height = max(
            CONTRACT.scene.spawn_height + CARRY_RISE,
            self.config.get_rest_height(name) + 0.035,
            final_height + clearance + 0.03,
        )
        return Destination(offset, tolerance, clearance, radius, carry_height - final_height, release_height)

    def _get_poses(self, world: World, privileged: Array) -> dict[str | None, Pose]:
        poses = {self.goal_name: world.goal, self.object_name: world.cube}
        for index, name in enumerate(self.other_names):
            values = privileged[..., CONTRACT.observation.size + POSE_SIZE * index :][..., :POSE_SIZE]
            poses[name] = frames.compose(world.base, Pose(values[..., :3], values[..., 3:]))
        return poses

    def _get_rest_height(self, name: str, poses: dict[str | None, Pose]) -> Array | float:
        """Return the height at which the entity would rest, on the floor or on the highest entity below it."""
        position = poses[name].pos
        xp = namespace(position)
        support_height: Array | float = 0.0
        for other_name in self.config.solids:
            if other_name == name:
                continue
            offset = frames.relative(poses[other_name], poses[name]).pos
            length, width, _ = self.get_extents(other_name)
            top = poses[other_name].pos[..., 2] + self.config.get_top_offset(other_name)
            is_within_footprint = (abs(offset[..., 0]) < length / 2) & (abs(offset[..., 1]) < width / 2)
            support_height = xp.maximum(
                support_height, xp.where(is_within_footprint & (position[..., 2] > top), top, 0)
            )
        return support_height + self.get_extents(name)[2] / 2 + START_GAP

    def read_eef_position(self, privileged: Array) -> Array:
        """Return the EEF's position in the base frame."""
        world, _, _ = decode(self.rig, privileged[..., : CONTRACT.observation.size])
        return frames.relative(world.base, world.eef).pos

    def read_discs(self, privileged: Array, names: Sequence[str]) -> Discs:
        """Return the circumcircles of these objects and fixtures."""
        xp = namespace(privileged)
        world, _, _ = decode(self.rig, privileged[..., : CONTRACT.observation.size])
        poses = self._get_poses(world, privileged)
        centres = xp.stack([frames.relative(world.base, poses[name]).pos[..., :2] for name in names], axis=-2)
        shapes = [self.config.solids[name].shape for name in names]
        diameters = [shape.extents[0] if shape.is_round else math.hypot(*shape.extents[:2]) for shape in shapes]
        factors = [self.config.solids[name].randomisation.size[1] for name in names]
        zero = xp.zeros_like(centres[..., 0])
        return Discs(centres, zero + xp.asarray(diameters) * xp.asarray(factors) / 2, zero + HARD_COST)

    def read_state(self, privileged: Array, name: str, destination_name: str | None = None) -> BaseFrameState:
        """Return the state with entity `name` as its object, and that entity's final position as its goal."""
        world, control, latches = decode(self.rig, privileged[..., : CONTRACT.observation.size])
        poses = self._get_poses(world, privileged)
        world = world._replace(cube=poses[name])
        if destination_name is not None:
            pose = poses[destination_name]
            offset = self.get_destination(name, destination_name).offset
            world = world._replace(goal=Pose(pose.pos + offset * frames.Z, pose.quat))
        if name != self.object_name:  # Only the task's own object has a latch, and must be lifted.
            latches = latches._replace(lifted=namespace(privileged).ones_like(latches.lifted))
        return transform_to_base_frame(world, control, latches, self._get_rest_height(name, poses), self.is_round(name))
