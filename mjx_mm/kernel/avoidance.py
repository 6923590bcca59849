"""Drive around obstacles, which are discs in the base frame. Skills, features and the vision controller share it."""

from typing import NamedTuple

import numpy as np

from mjx_mm.kernel import frames
from mjx_mm.kernel.action import BASE_SPEED
from mjx_mm.kernel.arrays import Array, dot, join, namespace, norm, select_first_minimum
from mjx_mm.kernel.rig import Footprint

HARD_COST = 40.0  # of each metre by which a path enters a disc; turning by 90 degrees costs 1.4
SOFT_COST = 14.0  # for what the robot may touch
_PATH_MARGIN = 0.06  # metres that a detour keeps from a disc
_LOOKAHEAD = 0.7  # metres
_BRAKING_MARGIN = 0.035  # metres from a disc at which the robot may no longer approach it
_BRAKING_RATE = 2.0  # per second: the permitted approach speed for each metre beyond that margin


class Discs(NamedTuple):
    """Obstacles in the base frame. Each array has an axis for the discs."""

    centres: Array
    radii: Array
    costs: Array  # 0 for a disc that is absent


class Barriers(NamedTuple):
    """A twist `u`, in action units, is safe if `dot(gradients, u) >= -max_speeds`."""

    gradients: Array
    max_speeds: Array


def find_detour(discs: Discs, footprint: Footprint, destination: Array, standoff: Array | float) -> Array:
    """Return the unit xy direction in which to drive: straight, or along the cheapest tangent of a disc."""
    xp = namespace(destination)
    straight = frames.unit(destination)[..., None, :]
    distances = norm(discs.centres) + 1e-6
    radii = discs.radii + footprint.base_radius + _PATH_MARGIN
    ratios = radii / distances
    cosines = xp.where(ratios < 1, xp.sqrt(xp.maximum(1 - ratios**2, 0)), -xp.minimum(3 * (ratios - 1), 0.7))
    sines = xp.sqrt(1 - cosines**2)
    bearings = frames.unit(discs.centres + np.array([1e-4, 0]))  # An absent disc may be at the origin.
    tangents = [frames.seen_along(join(cosines, side * sines), bearings) for side in (-1, 1)]
    directions = xp.concatenate([straight, *tangents], axis=-2)

    length = xp.clip(norm(destination) - standoff, 0, _LOOKAHEAD)[..., None, None]
    along = dot(directions[..., None, :], discs.centres[..., None, :, :])
    nearest = xp.minimum(xp.maximum(along, 0), length)
    misses = xp.sqrt(xp.maximum(distances[..., None, :] ** 2 + nearest * (nearest - 2 * along), 0))
    depths = xp.maximum(xp.minimum(radii, distances)[..., None, :] - misses, 0)
    costs = dot(depths, discs.costs[..., None, :]) + norm(directions - straight)
    return (select_first_minimum(costs)[..., None] * directions).sum(axis=-2)


def get_barriers(discs: Discs, point: Array, radius: float) -> Barriers:
    """Return the limits on the twist for a disc of the robot at `point`. Only hard discs give one."""
    xp = namespace(discs.centres)
    point = point[..., None, :]
    normals = frames.unit(point - discs.centres)
    moments = point[..., 0] * normals[..., 1] - point[..., 1] * normals[..., 0]
    gaps = norm(point - discs.centres) - discs.radii - radius - _BRAKING_MARGIN
    max_speeds = xp.where(discs.costs >= HARD_COST, _BRAKING_RATE * gaps, 1.0)
    return Barriers(join(normals[..., 0], normals[..., 1], moments) * BASE_SPEED, max_speeds)


def get_robot_barriers(discs: Discs, hand_discs: Discs, footprint: Footprint, eef_xy: Array) -> Barriers:
    """Return the barriers of the base against `discs`, and of the gripper against `hand_discs`."""
    xp = namespace(eef_xy)
    base = get_barriers(discs, 0 * eef_xy, footprint.base_radius)
    hand = get_barriers(hand_discs, eef_xy, footprint.hand_radius)
    gradients = xp.concatenate([base.gradients, hand.gradients], axis=-2)
    return Barriers(gradients, xp.concatenate([base.max_speeds, hand.max_speeds], axis=-1))


def limit_twist(twist: Array, barriers: Barriers, axis_mask: np.ndarray) -> Array:
    """Return a nearby twist that keeps the barriers, using only the axes in `axis_mask`."""
    xp = namespace(twist)
    gradients = barriers.gradients * axis_mask
    corrections = gradients / (dot(gradients, gradients)[..., None] + 1e-3)
    for _ in range(3):
        deficits = xp.maximum(-barriers.max_speeds - dot(gradients, twist[..., None, :]), 0)
        twist = twist + 0.8 * (deficits[..., None] * corrections).sum(axis=-2)
    return twist / xp.maximum(1, xp.abs(twist).max(axis=-1, keepdims=True))
