"""Objects, bins and posts, laid out where one camera sees them."""

from typing import NamedTuple

import numpy as np

from mjx_mm.kernel import frames
from mjx_mm.mjcf.parts import Geom
from mjx_mm.rendering.props import Prop, Role, sample_object, sample_similar_color
from mjx_mm.rendering.textures import sample_color

MAX_PROP_COUNT = 20
_MAX_DISTANCE = 1.7  # metres from the camera
_BASE_RADIUS = 0.14


class View(NamedTuple):
    """A camera's pose in the world, and the tangents of half its horizontal and vertical fields of view."""

    position: np.ndarray
    rotation: np.ndarray
    half_extents: np.ndarray


def _sample_target_color(rng: np.random.Generator) -> np.ndarray:
    return sample_color(rng, (0.45, 1), (0.3, 1)) if rng.uniform() < 0.85 else sample_color(rng)


def _sample_visible_point(rng: np.random.Generator, view: View, min_distance: float) -> np.ndarray:
    """Return the xy of a point on the floor that is in or just outside the image."""
    direction = view.rotation @ np.append(1.15 * rng.uniform(-1, 1, 2) * view.half_extents, -1)
    if view.position[2] > 0.07:
        distance = view.position[2] * np.linalg.norm(direction[:2]) / max(-direction[2], 1e-3)
        if distance < _MAX_DISTANCE:
            return view.position[:2] + distance * frames.unit(direction[:2])
    # A low camera sees most of the floor near its horizon.
    distance = min_distance + (_MAX_DISTANCE - min_distance) * rng.uniform() ** 1.5
    return view.position[:2] + distance * frames.unit(direction[:2])


def _sample_bin(rng: np.random.Generator, xy: np.ndarray, half_size: np.ndarray) -> list[Prop]:
    x, y, z = half_size
    wall = rng.uniform(0.001, 0.004)
    quaternion = frames.about(frames.Z, rng.uniform(0, np.pi))
    color = _sample_target_color(rng)
    boxes = [([0, 0, wall], [x - wall, y - wall, wall])]
    for side in -1, 1:
        boxes += [([side * (x - wall), 0, z], [wall, y, z]), ([0, side * (y - wall), z], [x - wall, wall, z])]
    positions = np.append(xy, 0) + frames.rotate(quaternion, np.array([position for position, _ in boxes]))
    return [
        Prop(Role.BIN, Geom.mjGEOM_BOX, position, size, quaternion, color)
        for position, (_, size) in zip(positions, boxes, strict=True)
    ]


def _sample_post(rng: np.random.Generator, xy: np.ndarray, color: np.ndarray) -> Prop:
    radius = rng.uniform(0.012, 0.09)
    height = max(0.14, radius * rng.uniform(3.2, 4.5)) if rng.uniform() < 0.6 else rng.uniform(0.25, 0.8)
    quaternion = frames.about(frames.Z, rng.uniform(0, np.pi))
    geom_type = [Geom.mjGEOM_CAPSULE, Geom.mjGEOM_CYLINDER, Geom.mjGEOM_BOX][rng.choice(3, p=[0.5, 0.3, 0.2])]
    if geom_type == Geom.mjGEOM_CAPSULE:  # Its lower half is below the floor.
        return Prop(Role.LEG, geom_type, [*xy, 0], [radius, height - radius, height], quaternion, color)
    size = [radius, radius if geom_type == Geom.mjGEOM_BOX else height / 2, height / 2]
    return Prop(Role.LEG, geom_type, [*xy, height / 2], size, quaternion, color)


def sample_layout(
    rng: np.random.Generator, view: View, eef_position: np.ndarray, held_width: float | None, finger_color: np.ndarray
) -> list[Prop]:
    """Return at most `MAX_PROP_COUNT` props. With `held_width`, an object of that width is between the jaws."""
    props: list[Prop] = []
    occupied = [(np.zeros(2), _BASE_RADIUS)]
    is_near_gripper = np.linalg.norm(view.position - eef_position) < 0.1

    def reserve_disc(xy: np.ndarray, radius: float) -> bool:
        if any(np.linalg.norm(xy - centre) < radius + other_radius for centre, other_radius in occupied):
            return False
        occupied.append((xy, radius))
        return True

    is_like_fingers = rng.uniform() < 0.25
    shared_color = sample_similar_color(rng, finger_color) if is_like_fingers else _sample_target_color(rng)

    def make_object(xy: np.ndarray, width: float) -> Prop:
        return sample_object(rng, xy, shared_color if rng.uniform() < 0.5 else _sample_target_color(rng), width)

    if held_width:
        held = sample_object(rng, eef_position[:2], shared_color, held_width)
        size = held_width / 2 * np.array([1, 1, 1 if held.type == Geom.mjGEOM_SPHERE else 1.1])
        props.append(held._replace(position=eef_position + rng.normal(0, 0.005, 3), size=size))

    half_size = np.append(rng.uniform(0.05, 0.11) * np.array([1, rng.uniform(0.8, 1.35)]), rng.uniform(0.018, 0.045))
    is_below_gripper = is_near_gripper and eef_position[2] > 2 * half_size[2] and rng.uniform() < 0.5
    xy = eef_position[:2] + rng.normal(0, 0.06, 2) if is_below_gripper else _sample_visible_point(rng, view, 0.14)
    if rng.uniform() < 0.65 and reserve_disc(xy, half_size[:2].min() * (0.5 if is_below_gripper else 1.3)):
        props += _sample_bin(rng, xy, half_size)
        occupied.append((xy, 1.3 * half_size[:2].max()))
        for _ in range(rng.integers(4)):
            offset = rng.uniform(-1, 1, 2) * 0.7 * (half_size[:2].min() - 0.02)
            props.append(make_object(xy + offset, rng.uniform(0.025, 0.04)))

    for index in range(rng.integers(1, 7)):
        is_grasped_next = is_near_gripper and index == 0 and not held_width
        xy = eef_position[:2] + rng.normal(0, 0.02, 2) if is_grasped_next else _sample_visible_point(rng, view, 0.2)
        width = rng.uniform(0.022, 0.05)
        if reserve_disc(xy, 0.6 * width):
            props.append(make_object(xy, width))

    for _ in range(rng.integers(6 if is_near_gripper else 4)):  # Most of a wrist image is too near for a post.
        xy = _sample_visible_point(rng, view, 0.2)
        is_similar = rng.uniform() < 0.3
        color = sample_similar_color(rng, shared_color) if is_similar else sample_color(rng, (0, 0.7))
        post = _sample_post(rng, xy, color)
        if np.linalg.norm(xy - view.position[:2]) > post.size[0] + 0.15 and reserve_disc(xy, post.size[0] + 0.02):
            props.append(post)
    return props
