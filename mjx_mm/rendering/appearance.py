"""What differs between episodes in images alone: textures, lights, colors, distractors and the cameras' errors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np

from mjx_mm.kernel import frames
from mjx_mm.mjcf.parts import Geom, Vector
from mjx_mm.rendering import props
from mjx_mm.rendering.textures import TEXTURE_SIZE, make_texture, sample_color
from mjx_mm.util.errors import InputError

_PREFIX = "appearance/"  # of the names of what is added to a scene
_PROP_BODY = _PREFIX + "props"
_LIGHT_COUNT = 2
_DISTRACTOR_DISTANCE = (0.3, 1.6)  # metres from the origin, like the next two
_FURNITURE_DISTANCE = (1.7, 2.2)
_WALL_DISTANCE = 2.4
_FLOOR_SIZE = (5.0, 5.0, 2.5)  # half lengths, and the spacing of its grid
_DISTRACTOR_GAP = 0.01  # metres from a body's bounding sphere, within which a distractor is hidden
_LIMITS = {
    "texture_count": 512,
    "texture_seed": 2**32 - 1,
    "color_jitter": 1,
    "distractor_count": 64,
    "furniture_count": 64,
    "shadow_share": 1,
    "camera_angle": 0.5,
    "camera_position": 0.1,
    "fovy_error": 0.5,
}
_SAMPLED_FIELDS = (
    *("geom_type", "geom_pos", "geom_quat", "geom_size", "geom_rbound", "geom_rgba", "geom_matid"),
    *("light_dir", "light_pos", "light_diffuse", "light_ambient", "light_specular"),
    *("cam_pos", "cam_quat", "cam_fovy"),
)


@dataclass(frozen=True)
class Appearance:
    """Each episode draws from all of these. None of them changes the physics.

    Attributes:
        texture_count: The size of the set from which the floor, the walls and the furniture take their textures. With
            0, the scene keeps its floor and has no walls.
        texture_seed: Another seed gives another set.
        lights: Whether the lights' directions, colors and strengths vary.
        robot_colors: Whether the robot's parts take any colors.
        color_jitter: Standard deviation of each RGB channel of the other bodies, from 0 to 1.
        distractor_count: The most small objects on the floor. Their colors differ from those of the task's bodies.
        furniture_count: The most pieces of furniture around the room. Their colors may resemble those.
        shadow_share: The share of episodes with shadows, which take time to draw.
        camera_angle: Standard deviation of each camera's mount about each axis, in radians.
        camera_position: The same along each axis, in metres.
        fovy_error: The largest error of each camera's field of view, as a fraction of it.
    """

    texture_count: int = 48
    texture_seed: int = 0
    lights: bool = True
    robot_colors: bool = True
    color_jitter: float = 0.04
    distractor_count: int = 8
    furniture_count: int = 8
    shadow_share: float = 0.0
    camera_angle: float = math.radians(2)
    camera_position: float = 0.004
    fovy_error: float = 0.04

    def __post_init__(self) -> None:
        for name, limit in _LIMITS.items():
            value = getattr(self, name)
            is_integer = isinstance(getattr(Appearance, name), int)
            if not (isinstance(value, int if is_integer else int | float) and 0 <= value <= limit):
                kind = "an integer" if is_integer else "a number"
                raise InputError(f"Appearance.{name} must be {kind} in [0, {limit}], got {value!r}")
        for name in "lights", "robot_colors":
            if not isinstance(value := getattr(self, name), bool):
                raise InputError(f"Appearance.{name} must be True or False, got {value!r}")


class AppearanceSample(NamedTuple):
    """One episode's appearance."""

    fields: dict[str, np.ndarray]  # the values of the model's arrays, by name
    roles: np.ndarray  # the `Role` of each geom that is a prop, and -1 for the others
    has_shadows: bool


def extend_spec(spec: mujoco.MjSpec, appearance: Appearance) -> mujoco.MjSpec:
    """Return a copy of a scene with the textures, lights and props that `AppearanceSampler` needs."""
    spec = spec.copy()
    spec.compiler.discardvisual = spec.compiler.fusestatic = False  # Either would remove the props.
    rng = np.random.default_rng(appearance.texture_seed)
    for index in range(appearance.texture_count):
        name = f"{_PREFIX}{index}"
        texture = spec.add_texture(
            name=name, type=mujoco.mjtTexture.mjTEXTURE_2D, width=TEXTURE_SIZE, height=TEXTURE_SIZE, nchannel=3
        )
        texture.data = make_texture(rng).tobytes()
        material = spec.add_material(name=name, texrepeat=[rng.uniform(1.2, 5)] * 2, texuniform=True, specular=0.1)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    if appearance.texture_count:  # Walls hide the rest, and MuJoCo draws an infinite plane as thousands of tiles.
        for geom in spec.geoms:
            if geom.type == Geom.mjGEOM_PLANE:
                geom.size = _FLOOR_SIZE
    if appearance.lights:
        for light in spec.lights:
            light.active = False
        spec.visual.headlight.active = 0
        for index in range(_LIGHT_COUNT):
            light_type = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
            spec.worldbody.add_light(name=f"{_PREFIX}{index}", type=light_type, castshadow=index == 0)
    furniture_capacity = appearance.furniture_count * props.MAX_FURNITURE_PART_COUNT
    props.add_prop_body(spec, _PROP_BODY, props.WALL_COUNT + furniture_capacity + appearance.distractor_count)
    for geom in spec.body(_PROP_BODY).geoms:
        geom.group = 0  # The scene's default may be a hidden group.
    return spec


class AppearanceSampler:
    """Draws appearances, and writes them into a model.

    Args:
        model: Compiled from the result of `extend_spec`.
        appearance: What that was given.
    """

    def __init__(self, model: mujoco.MjModel, appearance: Appearance) -> None:
        self._model = model
        self._appearance = appearance
        self._nominal_fields = self._copy_fields()
        self._materials = [model.material(f"{_PREFIX}{index}").id for index in range(appearance.texture_count)]
        self._floor_geoms = np.flatnonzero(model.geom_type == Geom.mjGEOM_PLANE)
        model.geom_sameframe[self._floor_geoms] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE

        roots = model.body_rootid[model.geom_bodyid]
        is_joint_actuator = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
        robot_roots = model.body_rootid[model.jnt_bodyid[model.actuator_trnid[is_joint_actuator, 0]]]
        is_drawn = (model.geom_group < 3) & (roots != 0) & (roots != model.body(_PROP_BODY).id)
        self.robot_geoms = np.flatnonzero(is_drawn & np.isin(roots, robot_roots))
        self._entity_geoms = np.flatnonzero(is_drawn & ~np.isin(roots, robot_roots))
        self._solid_geoms = np.flatnonzero(is_drawn)
        has_material = (model.geom_matid >= 0) & (model.geom_rgba == [0.5, 0.5, 0.5, 1]).all(axis=1)
        self._nominal_colors = model.geom_rgba[:, :3].copy()
        self._nominal_colors[has_material] = model.mat_rgba[model.geom_matid[has_material], :3]

    def _copy_fields(self) -> dict[str, np.ndarray]:
        return {name: getattr(self._model, name).copy() for name in _SAMPLED_FIELDS}

    def _write_fields(self, fields: Mapping[str, np.ndarray]) -> None:
        for name, values in fields.items():
            getattr(self._model, name)[:] = values

    def sample(self, rng: np.random.Generator, body_colors: Mapping[str, Vector] | None = None) -> AppearanceSample:
        """Draw an appearance, which is also left in the model. `body_colors` are RGB in [0, 1], without jitter."""
        appearance, model = self._appearance, self._model
        self._write_fields(self._nominal_fields)
        reserved_colors = self._sample_entity_colors(rng, body_colors or {})
        if appearance.robot_colors:
            self._sample_robot_colors(rng, reserved_colors)
        if appearance.lights:
            self._sample_lights(rng)
        if self._materials:
            model.geom_matid[self._floor_geoms] = rng.choice(self._materials)
            model.geom_rgba[self._floor_geoms, :3] = sample_color(rng, (0, 0.15), (0.6, 1))
            model.geom_quat[self._floor_geoms] = frames.about(frames.Z, rng.uniform(0, np.pi))
        self._sample_camera_errors(rng)
        sampled_props = self._sample_props(rng, reserved_colors)
        roles = np.full(model.ngeom, -1)
        roles[props.write_props(model, _PROP_BODY, sampled_props)] = [prop.role for prop in sampled_props]
        return AppearanceSample(self._copy_fields(), roles, bool(rng.uniform() < appearance.shadow_share))

    def apply(self, sample: AppearanceSample) -> None:
        """Write an appearance into the model. Set the state afterwards, since this resets the geoms' sizes."""
        self._write_fields(sample.fields)

    def hide_overlapped_distractors(self, sample: AppearanceSample, data: mujoco.MjData) -> None:
        """A distractor has no contacts, so it is not drawn while the robot or an entity is where it lies."""
        model, solids = self._model, self._solid_geoms
        distractors = np.flatnonzero(sample.roles == props.Role.OBJECT)
        distances = np.linalg.norm(data.geom_xpos[distractors, None] - data.geom_xpos[solids], axis=-1)
        gaps = distances - model.geom_rbound[distractors, None] - model.geom_rbound[solids]
        model.geom_rgba[distractors, 3] = gaps.min(axis=1, initial=np.inf) > _DISTRACTOR_GAP

    def _sample_entity_colors(self, rng: np.random.Generator, body_colors: Mapping[str, Vector]) -> np.ndarray:
        """Color the bodies other than the robot's, and return their distinct colors."""
        model, geoms = self._model, self._entity_geoms
        jitter = rng.normal(0, self._appearance.color_jitter, (model.nbody, 3))
        model.geom_rgba[geoms, :3] = np.clip(self._nominal_colors[geoms] + jitter[model.geom_bodyid[geoms]], 0, 1)
        for name, color in body_colors.items():
            model.geom_rgba[model.geom_bodyid == model.body(name).id, :3] = color
        return np.unique(model.geom_rgba[geoms, :3], axis=0)

    def _sample_robot_colors(self, rng: np.random.Generator, reserved_colors: np.ndarray) -> None:
        """Parts of one color keep one color. Dark parts, such as servos, stay dark."""
        nominal_colors, groups = np.unique(self._nominal_colors[self.robot_geoms], axis=0, return_inverse=True)
        colors = [sample_color(rng, value=(0.1, 1) if color.max() > 0.35 else (0.03, 0.2)) for color in nominal_colors]
        if len(reserved_colors) and colors and rng.uniform() < 0.2:
            colors[-1] = props.sample_similar_color(rng, rng.choice(reserved_colors))
        self._model.geom_rgba[self.robot_geoms, :3] = np.reshape(colors, (-1, 3))[groups]

    def _sample_lights(self, rng: np.random.Generator) -> None:
        warmth = rng.normal(0, 0.08)
        tint = rng.uniform(0.75, 1.3) * np.exp([warmth, rng.normal(0, 0.02), -warmth])
        for index, strength in enumerate(rng.uniform([0.3, 0.1], [0.65, 0.35])):
            light = self._model.light(f"{_PREFIX}{index}")
            light.dir = frames.unit(np.append(rng.normal(0, 0.6 + index, 2), -1))
            light.pos = -3 * light.dir
            light.diffuse = strength * tint
            light.ambient = rng.uniform(0.14, 0.3) * tint
            light.specular = rng.uniform(0, 0.25)

    def _sample_camera_errors(self, rng: np.random.Generator) -> None:
        appearance, model = self._appearance, self._model
        model.cam_pos += rng.normal(0, appearance.camera_position, (model.ncam, 3))
        model.cam_fovy *= 1 + appearance.fovy_error * rng.uniform(-1, 1, model.ncam)
        for quaternion in model.cam_quat:
            mujoco.mju_quatIntegrate(quaternion, rng.normal(0, appearance.camera_angle, 3), 1)

    def _sample_props(self, rng: np.random.Generator, reserved_colors: np.ndarray) -> list[props.Prop]:
        appearance = self._appearance
        sampled = props.sample_walls(rng, _WALL_DISTANCE, self._materials) if self._materials else []
        for _ in range(rng.integers((appearance.furniture_count + 1) // 2, appearance.furniture_count + 1)):
            sampled += props.sample_furniture(rng, rng.uniform(*_FURNITURE_DISTANCE), reserved_colors, self._materials)
        for _ in range(rng.integers((appearance.distractor_count + 1) // 2, appearance.distractor_count + 1)):
            bearing = rng.uniform(0, 2 * np.pi)
            xy = rng.uniform(*_DISTRACTOR_DISTANCE) * np.array([np.cos(bearing), np.sin(bearing)])
            color = props.sample_distinct_color(rng, reserved_colors)
            sampled.append(props.sample_object(rng, xy, color, rng.uniform(0.02, 0.05)))
        return sampled
