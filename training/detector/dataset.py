"""Render labelled images from a LeKiwi's cameras, and from viewpoints around it."""

import io
import itertools
from typing import NamedTuple

import mujoco
import numpy as np
from PIL import Image, ImageFilter

from mjx_mm.lerobot.tidy_job import SCAN_POSE
from mjx_mm.perception.detector_format import PixelClass
from mjx_mm.rendering.appearance import Appearance, AppearanceSampler, extend_spec
from mjx_mm.rendering.props import NO_MATERIAL, Role, add_prop_body, write_props
from mjx_mm.rendering.renderer import Renderer
from mjx_mm.rendering.textures import sample_color
from mjx_mm.rendering.visual_state import VisualState
from mjx_mm.robots.binding import bind
from mjx_mm.robots.robot import load_robot
from mjx_mm.scene import SceneConfig
from mjx_mm.scene.build import build_scene
from mjx_mm.scene.world import FLOOR
from training.detector import robot_variation
from training.detector.layouts import MAX_PROP_COUNT, View, sample_layout

IMAGE_SIZE = (128, 96)
SLOT_COUNT = 48  # visible geoms that an image can label
NO_CLASS = -1
FIRST_TEXTURE_SEED = 2**31  # Evaluations use seeds below it.
_TEXTURE_COUNT = 96
_IMAGES_PER_ROOM = 3
_SHADOW_SHARE = 0.3
_MAX_AREA_SHARE = 0.95  # An image of one surface has no evidence of its class.
_SCAN_POSE_SHARE = 0.25
_PLAIN_FLOOR_SHARE = 0.15
_LAYOUT_BODY = "layout"
_CLASSES = {Role.OBJECT: PixelClass.OBJECT, Role.BIN: PixelClass.BIN, Role.LEG: PixelClass.OBSTACLE}
_VIEW_SHARES = {"front": 0.38, "wrist": 0.46, "outside": 0.16}
_FOVY_RANGES = {"front": (17, 38), "wrist": (48, 80), "outside": (30, 65)}  # degrees


class LabelledImages(NamedTuple):
    """Each array has an axis for the images. A slot is a visible surface of one class and one color."""

    images: np.ndarray  # uint8 RGB
    slots: np.ndarray  # uint8: each pixel's slot
    classes: np.ndarray  # each slot's `PixelClass`, or `NO_CLASS`
    colors: np.ndarray  # each slot's RGB in [0, 1], as its material has it
    seen_colors: np.ndarray  # the same, as the mean of its pixels
    areas: np.ndarray  # each slot's pixel count


def _degrade_image(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Imitate a webcam: uneven light, blur, noise and JPEG compression. A share of the images stays sharp."""
    if rng.uniform() < 0.25:
        return pixels
    coarse_gains = np.exp(rng.normal(0, rng.uniform(0, 0.3), rng.integers(2, 6, 2))).astype(np.float32)
    gains = np.asarray(Image.fromarray(coarse_gains).resize(IMAGE_SIZE, Image.Resampling.BICUBIC))
    noise = rng.uniform(0, 4) * rng.standard_normal(pixels.shape, np.float32)
    image = Image.fromarray(np.clip(pixels * gains[..., None] + noise, 0, 255).astype(np.uint8))
    image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.8)))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=int(rng.integers(75, 99)), subsampling=0 if rng.uniform() < 0.7 else 2)
    return np.asarray(Image.open(buffer))


class _Generator:
    """The robot stands at the origin, and the room is drawn around it."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        appearance = Appearance(texture_count=_TEXTURE_COUNT, texture_seed=FIRST_TEXTURE_SEED + seed % 2**31)
        robot = load_robot()
        spec = build_scene(robot, "reference", SceneConfig())
        spec.worldbody.add_camera(name="outside")
        spec = extend_spec(spec, appearance)
        robot_variation.add_variants(spec, self._rng)
        add_prop_body(spec, _LAYOUT_BODY, MAX_PROP_COUNT)
        self._state = VisualState(spec)
        self._binding = bind(self._state.model, robot.descriptor)
        self._sampler = AppearanceSampler(self._state.model, appearance)
        self._renderer = Renderer(self._state.model, IMAGE_SIZE)
        self._arm_poses = self._sample_arm_poses()

    def _sample_arm_poses(self) -> np.ndarray:
        """Return poses with the gripper above the floor, most of them pointing down near it."""
        rig, rng = self._binding.rig, self._rng
        poses = rng.uniform([-0.7, -1.2, -1.0, 0, -1.7], [0.7, 1.0, 1.3, 0, 1.7], (20_000, rig.arm_size))
        poses[:, 3] = np.pi / 2 - poses[:, 1] - poses[:, 2] - np.abs(rng.normal(0, 0.45, len(poses))) + 0.1
        x, _, z = rig.chain.tip(poses).pos.T
        is_kept = (z > 0.012) & (x > 0.18) & (poses[:, 3] < rig.arm_max[3]) & (z < rng.uniform(0.03, 0.35, len(z)))
        return poses[is_kept]

    def _set_camera(self, name: str) -> None:
        rng, camera = self._rng, self._state.model.camera(name)
        camera.fovy = rng.uniform(*_FOVY_RANGES[name])
        if name == "front":  # `Detector` gets the band of the image around the horizon.
            pitch = -np.radians(10 + rng.uniform(-0.15, 0.25) * camera.fovy[0])
            mujoco.mju_quatIntegrate(camera.quat, np.array([pitch, 0, 0]), 1)
        elif name == "wrist":
            rotation = [rng.uniform(-0.3, 0.15), *rng.normal(0, [0.15, 0.1])]
            mujoco.mju_quatIntegrate(camera.quat, np.array(rotation), 1)
        else:
            azimuth, elevation = rng.normal(0, 1.0), rng.uniform(0.3, 1.2)
            backward = np.cos(elevation) * np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)])
            right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
            camera.pos = [rng.uniform(0.2, 0.5), 0, 0] + rng.uniform(0.2, 0.7) * backward
            mujoco.mju_mat2Quat(camera.quat, np.column_stack([right, np.cross(backward, right), backward]).ravel())

    def _render_view(self, room_roles: np.ndarray, finger_color: np.ndarray) -> LabelledImages:
        model, data, rng = self._state.model, self._state.data, self._rng
        name = str(rng.choice(list(_VIEW_SHARES), p=list(_VIEW_SHARES.values())))
        held_width = rng.uniform(0.027, 0.043) if rng.uniform() < 0.3 else None
        is_scanning = rng.uniform() < _SCAN_POSE_SHARE
        arm = SCAN_POSE + rng.normal(0, 0.15, len(SCAN_POSE)) if is_scanning else rng.choice(self._arm_poses)
        opening = np.array(rng.uniform(0, 0.8) if held_width is None else 0.22 + 7 * (held_width - 0.035))
        data.qpos = self._binding.set_arm(data.qpos, arm, opening)
        self._set_camera(name)
        self._state.update_poses()

        camera = data.camera(name)
        half_extents = np.tan(np.radians(model.camera(name).fovy[0]) / 2) * np.divide(IMAGE_SIZE, IMAGE_SIZE[1])
        view = View(camera.xpos.copy(), camera.xmat.reshape(3, 3).copy(), half_extents)
        layout = sample_layout(rng, view, self._binding.rig.chain.tip(arm).pos, held_width, finger_color)
        roles = room_roles.copy()
        roles[write_props(model, _LAYOUT_BODY, layout)] = [prop.role for prop in layout]
        self._state.update_poses()

        has_shadows = rng.uniform() < _SHADOW_SHARE
        image = _degrade_image(self._renderer.render_rgb(data, self._renderer.get_view(name), has_shadows), rng)
        return self._label_image(image, self._renderer.render_segmentation(data, self._renderer.get_view(name)), roles)

    def _label_image(self, image: np.ndarray, geom_ids: np.ndarray, roles: np.ndarray) -> LabelledImages:
        model = self._state.model
        classes = np.full(model.ngeom + 1, NO_CLASS)  # The last entry is for the sky, whose id is -1.
        for role, pixel_class in _CLASSES.items():
            classes[:-1][roles == role] = pixel_class
        classes[self._sampler.robot_geoms] = PixelClass.ROBOT
        surfaces = np.column_stack([classes, np.vstack([model.geom_rgba[:, :3], np.ones(3)])])
        visible_ids = np.unique(geom_ids)
        surfaces, visible_slots = np.unique(surfaces[visible_ids], axis=0, return_inverse=True)
        geom_slots = np.zeros(model.ngeom + 1, np.uint8)
        geom_slots[visible_ids] = visible_slots
        slots = geom_slots[geom_ids]
        surfaces = np.pad(surfaces, [(0, SLOT_COUNT - len(surfaces)), (0, 0)]).astype(np.float32)
        areas = np.bincount(slots.ravel(), minlength=SLOT_COUNT)
        sums = np.column_stack([np.bincount(slots.ravel(), channel, SLOT_COUNT) for channel in image.reshape(-1, 3).T])
        seen_colors = (sums / (255 * np.maximum(areas, 1))[:, None]).astype(np.float32)
        return LabelledImages(image, slots, surfaces[:, 0].astype(np.int8), surfaces[:, 1:], seen_colors, areas)

    def render_room(self) -> list[LabelledImages]:
        room = self._sampler.sample(self._rng)
        samples = []
        for _ in range(_IMAGES_PER_ROOM):
            self._sampler.apply(room)
            if self._rng.uniform() < _PLAIN_FLOOR_SHARE:
                floor = self._state.model.geom(FLOOR)
                floor.matid = NO_MATERIAL
                floor.rgba[:3] = sample_color(self._rng, (0, 0.25), (0.4, 1))
            finger_color = robot_variation.vary_robot(self._state.model, self._sampler.robot_geoms, self._rng)
            samples.append(self._render_view(room.roles, finger_color))
        return [sample for sample in samples if sample.areas.max() < _MAX_AREA_SHARE * sample.slots.size]

    def close(self) -> None:
        self._renderer.close()


def render_chunk(chunk: tuple[int, int]) -> LabelledImages:
    """`chunk` is a seed, which has its own set of textures, and an image count."""
    seed, image_count = chunk
    generator = _Generator(seed)
    samples = itertools.chain.from_iterable(iter(generator.render_room, None))
    columns = zip(*itertools.islice(samples, image_count), strict=True)
    images = LabelledImages(*(np.stack(column) for column in columns))
    generator.close()
    return images
