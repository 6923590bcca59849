"""Props: geoms that are only seen, and that are laid out anew in each episode."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import mujoco
import numpy as np

from mjx_mm.kernel import frames
from mjx_mm.mjcf.parts import NO_CONTACT, Geom, Vector
from mjx_mm.perception.colors import get_color_distance
from mjx_mm.rendering.textures import sample_color

NO_MATERIAL = -1
MAX_FURNITURE_PART_COUNT = 5
MIN_COLOR_DISTANCE = 0.3  # by `get_color_distance`, at which two colors are clearly different
WALL_COUNT = 4
_WALL_HEIGHT = 2.0
_SIMILAR_FURNITURE_SHARE = 0.35


class Role(IntEnum):
    BACKGROUND = 0  # a wall, or the body of a piece of furniture
    OBJECT = 1
    LEG = 2  # anything narrow that stands on the floor
    BIN = 3


class Prop(NamedTuple):
    role: Role
    type: int
    position: Vector
    size: Vector  # as MuJoCo's `geom_size`
    quaternion: Vector
    color: Vector
    material: int = NO_MATERIAL


def sample_distinct_color(
    rng: np.random.Generator,
    reserved_colors: np.ndarray,
    saturation: tuple[float, float] = (0, 1),
    value: tuple[float, float] = (0.1, 1),
) -> np.ndarray:
    """Return a color that is clearly different from each row of `reserved_colors`, or the best of 20 draws."""
    best_color, best_distance = np.zeros(3), -1.0
    for _ in range(20):
        color = sample_color(rng, saturation, value)
        distance = get_color_distance(color, reserved_colors).min(initial=np.inf)
        if distance >= MIN_COLOR_DISTANCE:
            return color
        if distance > best_distance:
            best_color, best_distance = color, distance
    return best_color


def sample_similar_color(rng: np.random.Generator, color: np.ndarray) -> np.ndarray:
    return np.clip(color * rng.uniform(0.75, 1.15) + rng.normal(0, 0.04, 3), 0, 1)


def _get_upright_quaternion(yaw: float) -> np.ndarray:
    """The geom's z axis is horizontal at this yaw, and its y axis is up. MuJoCo projects a texture along z."""
    cosine, sine = np.cos(yaw / 2), np.sin(yaw / 2)
    return np.array([cosine - sine, cosine - sine, cosine + sine, cosine + sine]) / 2


def sample_object(rng: np.random.Generator, xy: Vector, color: Vector, width: float) -> Prop:
    """Return a cube, a cuboid, a ball, or a standing or lying cylinder, at rest on the floor."""
    radius, yaw = width / 2, rng.uniform(0, 2 * np.pi)
    aspects = np.ones(3) if rng.uniform() < 0.55 else rng.uniform(0.7, 2.2, 3)
    shape = rng.choice(["box", "ball", "standing", "lying"], p=[0.45, 0.2, 0.25, 0.1])
    quaternion = _get_upright_quaternion(yaw) if shape == "lying" else frames.about(frames.Z, yaw)
    if shape == "box":
        geom_type, size = Geom.mjGEOM_BOX, radius * aspects
    elif shape == "ball":
        geom_type, size = Geom.mjGEOM_SPHERE, np.full(3, radius)
    else:
        geom_type, size = Geom.mjGEOM_CYLINDER, radius * np.array([1, aspects[2], aspects[2]])
    return Prop(Role.OBJECT, geom_type, [*xy, radius if shape == "lying" else size[2]], size, quaternion, color)


def sample_walls(rng: np.random.Generator, min_distance: float, materials: Sequence[int]) -> list[Prop]:
    """Return the walls of a rectangular room about the origin."""
    walls = []
    for yaw in rng.uniform(0, np.pi) + np.arange(WALL_COUNT) * np.pi / 2:
        distance = min_distance + rng.uniform(0, 1)
        position = [distance * np.cos(yaw), distance * np.sin(yaw), _WALL_HEIGHT / 2]
        size = [min_distance + 1, _WALL_HEIGHT / 2, 0.01]
        material = rng.choice(materials) if materials and rng.uniform() < 0.6 else NO_MATERIAL
        color = sample_color(rng, (0, 0.3), (0.5, 1))
        walls.append(
            Prop(Role.BACKGROUND, Geom.mjGEOM_BOX, position, size, _get_upright_quaternion(yaw), color, material)
        )
    return walls


def sample_furniture(
    rng: np.random.Generator, distance: float, reserved_colors: np.ndarray, materials: Sequence[int]
) -> list[Prop]:
    """Return a cabinet, a beanbag or a table whose near side is `distance` from the origin.

    It often has nearly one of `reserved_colors`.
    """
    yaw = rng.uniform(0, 2 * np.pi)
    outward, sideways = np.array([np.cos(yaw), np.sin(yaw)]), np.array([-np.sin(yaw), np.cos(yaw)])
    half_width, half_height, half_depth = rng.uniform([0.16, 0.12, 0.12], [0.5, 0.4, 0.25])
    centre = (distance + half_depth) * outward
    quaternion = _get_upright_quaternion(yaw)
    color, material = sample_color(rng), NO_MATERIAL
    if len(reserved_colors) and rng.uniform() < _SIMILAR_FURNITURE_SHARE:
        color = sample_similar_color(rng, rng.choice(reserved_colors))
    elif materials and rng.uniform() < 0.5:
        color, material = sample_color(rng, (0, 0.4), (0.6, 1)), rng.choice(materials)

    if rng.uniform() < 0.5:
        geom_type = Geom.mjGEOM_BOX if rng.uniform() < 0.75 else Geom.mjGEOM_ELLIPSOID
        size = [half_width, half_height, half_depth]
        return [Prop(Role.BACKGROUND, geom_type, [*centre, 0.8 * half_height], size, quaternion, color, material)]
    top_size = [half_width, rng.uniform(0.015, 0.1), half_depth]
    parts = [Prop(Role.BACKGROUND, Geom.mjGEOM_BOX, [*centre, 2 * half_height], top_size, quaternion, color, material)]
    radius = rng.uniform(0.01, 0.03)
    geom_type = Geom.mjGEOM_BOX if rng.uniform() < 0.5 else Geom.mjGEOM_CYLINDER
    size = [radius, radius if geom_type == Geom.mjGEOM_BOX else half_height, half_height]
    for side, end in (-1, -1), (-1, 1), (1, -1), (1, 1):
        xy = centre + side * (half_width - radius) * sideways + end * (half_depth - radius) * outward
        parts.append(Prop(Role.LEG, geom_type, [*xy, half_height], size, frames.about(frames.Z, yaw), color))
    return parts


def add_prop_body(spec: mujoco.MjSpec, name: str, capacity: int) -> None:
    """Add a static body with `capacity` geoms. It is the last body, so no id of the scene changes."""
    body = spec.worldbody.add_body(name=name)
    for _ in range(capacity):
        body.add_geom(type=Geom.mjGEOM_BOX, pos=[0, 0, -1], size=[0.01] * 3, rgba=[0, 0, 0, 0], **NO_CONTACT)


def write_props(model: mujoco.MjModel, body_name: str, props: Sequence[Prop]) -> slice:
    """Give the body's first geoms the shapes of `props`, hide the others, and return the ids of the former."""
    body = model.body(body_name)
    first_id = body.geomadr[0]
    geom_ids = slice(first_id, first_id + len(props))
    model.geom_rgba[first_id : first_id + body.geomnum[0], 3] = 0
    if props:
        _, types, positions, sizes, quaternions, colors, materials = zip(*props, strict=True)
        model.geom_type[geom_ids] = [int(geom_type) for geom_type in types]
        model.geom_pos[geom_ids] = positions
        model.geom_size[geom_ids] = sizes
        model.geom_quat[geom_ids] = quaternions
        model.geom_rgba[geom_ids] = np.column_stack([colors, np.ones(len(props))])
        model.geom_matid[geom_ids] = materials
        model.geom_rbound[geom_ids] = np.linalg.norm(sizes, axis=1)
        model.geom_sameframe[geom_ids] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE
    return geom_ids
