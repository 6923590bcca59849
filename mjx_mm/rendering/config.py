"""Which images an env adds to its observation."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mjx_mm.rendering.appearance import Appearance
from mjx_mm.util.errors import InputError, unknown

STATE_KEY = "state"  # of the task's own observation, beside the images
RGB, DEPTH, SEGMENTATION = "rgb", "depth", "segmentation"
DEFAULT_IMAGE_SIZE = (64, 64)
_MAX_IMAGE_SIDE = 4096
_BATCH_COPY_COUNT = 10  # `obs` and `final_obs` of two states, one step's buffers, and a Gymnasium space's bounds
_APPEARANCE_BYTES = 64_000  # two cached samples of a built-in scene

type ImageSize = int | Sequence[int]  # the side of a square, or the width and the height


class ImageLayout(NamedTuple):
    """One entry of one env's observation."""

    camera: str
    kind: str
    shape: tuple[int, ...]
    dtype: type


@dataclass(frozen=True)
class CameraConfig:
    """The camera options of `mjx_mm.make`, as `parse_camera_options` returns them."""

    cameras: tuple[str, ...]
    image_size: tuple[int, int]
    depth: bool = False
    segmentation: bool = False
    appearance: Appearance | None = None

    def get_layouts(self) -> dict[str, ImageLayout]:
        """Return the images by their keys in the observation."""
        width, height = self.image_size
        entries = []
        for camera in self.cameras:
            entries.append((camera, ImageLayout(camera, RGB, (height, width, 3), np.uint8)))
            if self.depth:
                entries.append((f"{camera}_{DEPTH}", ImageLayout(camera, DEPTH, (height, width), np.float32)))
            if self.segmentation:
                layout = ImageLayout(camera, SEGMENTATION, (height, width), np.int32)
                entries.append((f"{camera}_{SEGMENTATION}", layout))
        keys = [STATE_KEY, *(key for key, _ in entries)]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise InputError(f"cameras={self.cameras} gives the observation two entries named {repeated[0]!r}")
        return dict(entries)

    def check_model(self, model: mujoco.MjModel) -> None:
        """Raise an `InputError` unless the model has the cameras, and `appearance` can vary them."""
        valid_names = [name for index in range(model.ncam) if (name := model.camera(index).name)]
        for name in self.cameras:
            if name not in valid_names:
                raise unknown("camera", name, valid_names or ["none; add a named camera to the task's scene"])
            if self.appearance:
                _check_camera_errors(model, name, self.appearance)

    def check_memory(self, env_count: int) -> None:
        """Raise an `InputError` if the images of `env_count` envs cannot fit in this machine's memory."""
        if not hasattr(os, "sysconf"):  # Windows
            return
        layouts = self.get_layouts().values()
        image_bytes = sum(int(np.prod(layout.shape)) * np.dtype(layout.dtype).itemsize for layout in layouts)
        required = int(env_count) * (_BATCH_COPY_COUNT * image_bytes + (_APPEARANCE_BYTES if self.appearance else 0))
        available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if required > available:
            raise InputError(
                f"num_envs={env_count} with cameras={self.cameras} and image_size={self.image_size} needs about "
                f"{required / 1e9:,.1f} GB of memory, and this machine has {available / 1e9:,.1f} GB"
            )


def _check_camera_errors(model: mujoco.MjModel, name: str, appearance: Appearance) -> None:
    camera_id = model.camera(name).id
    if appearance.fovy_error and model.cam_sensorsize[camera_id].any():
        raise InputError(f"camera {name!r} has a sensorsize in place of a fovy, so set Appearance(fovy_error=0)")
    is_fixed = model.cam_mode[camera_id] == mujoco.mjtCamLight.mjCAMLIGHT_FIXED
    if not is_fixed and (appearance.camera_angle or appearance.camera_position):
        raise InputError(f"camera {name!r} tracks a body, so set Appearance(camera_angle=0, camera_position=0)")


def _parse_image_size(image_size: Any) -> tuple[int, int]:
    sides = np.asarray(image_size, object).tolist()
    sides = sides if isinstance(sides, list) else [sides, sides]
    are_integers = all(isinstance(side, int | np.integer) and not isinstance(side, bool) for side in sides)
    if not (len(sides) == 2 and are_integers and all(1 <= side <= _MAX_IMAGE_SIDE for side in sides)):
        raise InputError(
            f"image_size must be (width, height) or one integer, in [1, {_MAX_IMAGE_SIDE}], got {image_size!r}"
        )
    return int(sides[0]), int(sides[1])


def parse_camera_options(
    cameras: Sequence[str] | None,
    image_size: ImageSize | None = None,
    depth: bool = False,
    segmentation: bool = False,
    appearance: Appearance | None = None,
) -> CameraConfig | None:
    """Check the arguments of these names of `mjx_mm.make`, and return None if there are no cameras."""
    cameras = () if cameras is None else cameras
    if isinstance(cameras, str):
        raise InputError(f"cameras must be a sequence of names, such as ({cameras!r},), got the string {cameras!r}")
    if not (isinstance(cameras, Sequence) and all(isinstance(name, str) for name in cameras)):
        raise InputError(f"cameras must be a sequence of names, got {cameras!r}")
    for name, value in (DEPTH, depth), (SEGMENTATION, segmentation):
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{name} must be True or False, got {value!r}")
    if not isinstance(appearance, Appearance | None):
        raise InputError(f"appearance must be None or an instance such as mjx_mm.Appearance(), got {appearance!r}")
    if not cameras:
        is_given = {
            "image_size": image_size is not None,
            DEPTH: depth,
            SEGMENTATION: segmentation,
            "appearance": appearance is not None,
        }
        if given_names := [name for name, value in is_given.items() if value]:
            raise InputError(f"{given_names[0]} needs cameras, such as cameras=('wrist',)")
        return None
    size = DEFAULT_IMAGE_SIZE if image_size is None else _parse_image_size(image_size)
    config = CameraConfig(tuple(cameras), size, bool(depth), bool(segmentation), appearance)
    config.get_layouts()  # It checks the keys.
    return config
