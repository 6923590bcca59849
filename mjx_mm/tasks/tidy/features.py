"""The fixed layer between `tidy`'s observation and the networks. It is exported with the policy."""

import jax.numpy as jnp
import numpy as np

from mjx_mm.kernel import frames
from mjx_mm.kernel.action import BASE_SPEED
from mjx_mm.kernel.arrays import Array, blend, join, norm, ramp
from mjx_mm.kernel.avoidance import Barriers, find_detour, get_barriers, get_robot_barriers, limit_twist
from mjx_mm.robots.descriptor import Grasp
from mjx_mm.tasks.base_frame import get_gripper_state, get_jaw_offset
from mjx_mm.tasks.manipulation.features import encode_at_scales, encode_state
from mjx_mm.tasks.tidy.expert import get_hand_discs
from mjx_mm.tasks.tidy.reader import TidyReader, TidyState


def _encode_barriers(barriers: Barriers) -> list[Array]:
    """The directions of the twists that lead away from nearby discs, at two ranges."""
    directions = barriers.gradients / BASE_SPEED[0]
    weights = [ramp(barriers.max_speeds, 0.35, 0.0), ramp(barriers.max_speeds, 0.1, -0.05)]
    return [(weight[..., None] * directions).sum(axis=-2) for weight in weights]


def _encode_route(reader: TidyReader, state: TidyState, holding: Array) -> list[Array]:
    """The way to the bin while an object is held, and otherwise to the next object."""
    target, footprint = state.target, reader.footprint
    destination = blend(holding, target.object_position[..., :2], state.room.bin_pos)
    standoff = blend(holding, reader.rig.standoff, reader.get_drop_distance(state))
    discs = reader.get_discs(state)
    detour = find_detour(discs, footprint, destination, standoff)
    direction = frames.seen_along(reader.rig.facing, detour)
    eef_xy = target.eef.pos[..., :2]
    barriers = get_robot_barriers(discs, get_hand_discs(discs), footprint, eef_xy)
    turn = jnp.where(direction[..., 0] > 0, jnp.clip(4 * direction[..., 1], -1, 1), jnp.sign(direction[..., 1]))
    full_twist = join(detour[..., 0], detour[..., 1], turn)
    return [
        limit_twist(full_twist, barriers, np.any(reader.rig.base_mix, axis=0)) - full_twist,
        direction,
        *encode_at_scales(direction[..., 1:], 0.2, 0.03),
        *encode_at_scales(norm(detour - frames.unit(destination))[..., None], 0.6, 0.1),
        *encode_at_scales((norm(destination) - standoff)[..., None], 0.3, 0.05),
        *_encode_barriers(get_barriers(discs, 0 * eef_xy, footprint.base_radius)),
        *_encode_barriers(get_barriers(get_hand_discs(discs), eef_xy, footprint.hand_radius)),
    ]


def compute_features(reader: TidyReader, grasp: Grasp, obs: Array) -> Array:
    """The features of pick-place for the next object, then the bin's, and for a mobile base the route's."""
    state = reader.read_room(obs)
    target = state.target
    gripper = get_gripper_state(target, grasp)
    jaw_error = frames.rotate(
        frames.inverse(target.eef.quat), target.to_object - get_jaw_offset(grasp, target, gripper)
    )
    vectors = [
        encode_state(reader.rig, grasp, target),
        *encode_at_scales(jaw_error, 0.015),
        *encode_at_scales(norm(jaw_error[..., :2])[..., None], 0.06, 0.015),
        *encode_at_scales(target.to_goal[..., 2:], 0.05, 0.012),
        *encode_at_scales(target.goal_gap[..., None] - 0.014, 0.006),
        *encode_at_scales(state.eef_gap[..., None], 0.15),
        *encode_at_scales((target.eef.pos[..., 2] - state.rim_height - 0.025)[..., None], 0.015),
        join(gripper.holding, gripper.reopening, state.is_inside, (target.object_width - 0.035) / 0.007),
    ]
    if reader.rig.has_base:
        vectors += _encode_route(reader, state, gripper.holding)
    else:
        pivot = reader.rig.chain.pos[0, :2]
        destination = blend(gripper.holding, target.object_position[..., :2], target.goal_position[..., :2]) - pivot
        offset = target.eef.pos[..., :2] - pivot
        turn = frames.seen_along(frames.unit(offset), frames.unit(destination))
        vectors += [turn, *encode_at_scales(join(0.2 * turn[..., 1], norm(destination) - norm(offset)), 0.06, 0.015)]
    return jnp.concatenate(vectors, axis=-1)
