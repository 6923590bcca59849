"""Decode a `tidy` observation for the object that is next, and for where to drop it."""

from typing import NamedTuple

import numpy as np

from mjx_mm.kernel import frames, tidy
from mjx_mm.kernel.arrays import Array, dot, join, namespace, norm, select_first_minimum
from mjx_mm.kernel.avoidance import HARD_COST, SOFT_COST, Discs
from mjx_mm.kernel.frames import Pose
from mjx_mm.kernel.observation import Latches, World
from mjx_mm.kernel.rig import Footprint, Rig
from mjx_mm.kernel.tidy import RoomState
from mjx_mm.scene.config import SceneConfig
from mjx_mm.tasks.base_frame import BaseFrameState
from mjx_mm.tasks.scene_reader import SceneReader

NEXT_OBJECT = "next object"  # the name under which skills act on the object that `select_object` gives
RIM_CLEARANCE = 0.02  # metres between the rim and a carried object
_BIN_MARGIN = 0.04  # metres between the base and the bin's circumcircle while the robot drops an object
_IN_GRIPPER_DISTANCE = 0.055  # metres
_DROP_CORNERS = np.array([[1.0, 1.0], [-1.0, -1.0], [1.0, -1.0], [-1.0, 1.0]])
_MAX_DROP_OFFSET = 0.028  # metres from the bin's centre, along each of its axes
_DROP_MARGIN = 0.035  # metres from the outside of its walls


class TidyState(NamedTuple):
    target: BaseFrameState  # of the next object, with the point from which to drop it as the goal
    room: RoomState
    selection: Array  # 1 for that object's slot, and 0 for the others
    is_inside: Array  # that object, from 0 to 1 like the next
    is_over_bin: Array

    @property
    def bin_radius(self) -> Array:
        return norm(self.room.bin_size[..., :2]) / 2

    @property
    def rim_height(self) -> Array:
        return self.room.bin_size[..., 2]

    @property
    def eef_gap(self) -> Array:
        """The horizontal distance from the EEF to the bin, which is 0 above it."""
        offset = tidy.transform_to_bin_frame(self.room, self.target.eef.pos[..., None, :])[..., 0, :]
        return norm(namespace(offset).maximum(abs(offset) - self.room.bin_size[..., :2] / 2, 0))


def select_object(robot: tidy.RobotState, room: RoomState) -> Array:
    """Return a one-hot row for the object nearest to the EEF that is outside the bin or still in the gripper."""
    xp = namespace(room.bin_pos)
    distances = tidy.get_eef_distances(robot, room)
    is_done = tidy.is_inside(room) & (distances > _IN_GRIPPER_DISTANCE)
    return select_first_minimum(distances + xp.where(room.object_mask, xp.where(is_done, 10.0, 0.0), 20.0))


def _find_drop_point(room: RoomState, selection: Array) -> Array:
    """Return the xy of the bin's centre for a single object, or else of the corner farthest from its contents."""
    xp = namespace(selection)
    others = xp.where(room.object_mask, 1 - selection, 0)
    offset = xp.clip(room.bin_size[..., :2] / 2 - _DROP_MARGIN, 0, _MAX_DROP_OFFSET)
    corners = _DROP_CORNERS * (offset * others.max(axis=-1, keepdims=True))[..., None, :]
    distances = norm(corners[..., None, :] - tidy.transform_to_bin_frame(room, room.object_pos)[..., None, :, :])
    is_content = tidy.is_inside(room) & (others > 0.5)
    clearances = xp.where(is_content[..., None, :], distances, 1.0).min(axis=-1)
    costs = 0.002 * np.arange(len(_DROP_CORNERS)) - xp.minimum(clearances, 0.07)
    corner = (select_first_minimum(costs)[..., None] * corners).sum(axis=-2)
    return room.bin_pos + frames.seen_along(room.bin_heading * np.array([1, -1]), corner)


class TidyReader(SceneReader):
    """Skills read the observation itself through it."""

    def __init__(self, rig: Rig, config: SceneConfig, footprint: Footprint) -> None:
        super().__init__(rig, config, None, None)
        self.footprint = footprint

    def get_object_names(self, name: str) -> list[str]:
        return [each for each in self.config.objects if each != "bin"] if name == NEXT_OBJECT else []

    def read_room(self, obs: Array, selection: Array | None = None) -> TidyState:
        """`selection` replaces the result of `select_object`."""
        xp = namespace(obs)
        robot, control, room = tidy.decode(self.rig, obs)
        selection = select_object(robot, room) if selection is None else selection

        def select(values: Array) -> Array:
            return (selection[..., None] * values).sum(axis=-2)

        position, size = select(room.object_pos), select(room.object_size)
        width, height = size[..., 0], size[..., 1]
        drop_point = _find_drop_point(room, selection)
        goal = join(drop_point[..., 0], drop_point[..., 1], room.bin_size[..., 2] + RIM_CLEARANCE + height / 2)
        zero = xp.zeros_like(width)
        identity = join(zero + 1, zero, zero, zero)
        world = World(
            base=Pose(join(zero, zero, zero), identity),
            base_linvel=robot.twist * np.array([1, 1, 0]),
            base_angvel=robot.twist * frames.Z,
            arm_pos=robot.arm_pos,
            arm_vel=robot.arm_vel,
            opening=robot.opening,
            eef=robot.eef,
            cube=Pose(position, identity),
            goal=Pose(goal, identity),
        )
        target = BaseFrameState(
            world=world,
            control=control,
            latches=Latches(lifted=zero < 1, settled=zero),
            eef=robot.eef,
            object_position=position,
            goal_position=goal,
            face_normal=select(room.object_face),
            rise=position[..., 2] - height / 2,
            object_width=width,
        )
        is_inside, is_over_bin = (xp.where(mask, 1.0, 0.0) for mask in (tidy.is_inside(room), tidy.is_over_bin(room)))
        return TidyState(target, room, selection, dot(selection, is_inside), dot(selection, is_over_bin))

    def read_state(self, privileged: Array, name: str, destination_name: str | None = None) -> BaseFrameState:
        return self.read_room(privileged).target

    def read_eef_position(self, privileged: Array) -> Array:
        return tidy.decode(self.rig, privileged)[0].eef.pos

    def get_drop_distance(self, state: TidyState) -> Array:
        """Return the distance from the base to the bin's centre at which the robot drops an object."""
        nearest = self.footprint.base_radius + _BIN_MARGIN + state.bin_radius
        return namespace(nearest).maximum(nearest, self.rig.standoff)

    def get_discs(self, state: TidyState) -> Discs:
        """Return the obstacles, the bin and the objects on the floor other than the next one, in that order."""
        xp, room = namespace(state.selection), state.room
        is_loose = room.object_mask & ~tidy.is_inside(room) & (state.selection < 0.5)
        bin_radius = state.bin_radius[..., None] - 0.015  # The chassis is seldom level with a corner.
        return Discs(
            centres=xp.concatenate([room.obstacle_pos, room.bin_pos[..., None, :], room.object_pos[..., :2]], axis=-2),
            radii=xp.concatenate([room.obstacle_radius, bin_radius, room.object_size[..., 0] / 4], axis=-1),
            costs=xp.concatenate(
                [
                    xp.where(room.obstacle_mask, HARD_COST, 0.0),
                    HARD_COST + 0 * bin_radius,
                    xp.where(is_loose, SOFT_COST, 0.0),
                ],
                axis=-1,
            ),
        )
