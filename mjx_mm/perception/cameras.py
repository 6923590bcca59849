"""The pinhole model of a camera, and the LeKiwi's two nominal cameras."""

import math
from dataclasses import dataclass

import numpy as np

from mjx_mm.util.errors import InputError


@dataclass(frozen=True)
class CameraModel:
    """A camera without lens distortion. As in MuJoCo, it looks along its -z axis, with x to the right and y up.

    Attributes:
        position: Metres, in the frame that carries it: the base for `front`, and the gripper's body for `wrist`.
        quaternion: Its orientation in that frame, as wxyz.
        fovy: Degrees across the image's shorter side, which is the vertical field of view in landscape.
    """

    position: tuple[float, float, float]
    quaternion: tuple[float, float, float, float]
    fovy: float

    def __post_init__(self) -> None:
        if not (np.shape(self.position) == (3,) and np.isfinite(self.position).all()):
            raise InputError(f"CameraModel.position must be 3 finite numbers, got {self.position!r}")
        if not (np.shape(self.quaternion) == (4,) and abs(np.linalg.norm(self.quaternion) - 1) < 0.01):
            raise InputError(f"CameraModel.quaternion must be wxyz of unit length, got {self.quaternion!r}")
        if not 10 <= self.fovy <= 120:
            raise InputError(f"CameraModel.fovy must be in [10, 120] degrees, got {self.fovy}")

    def get_focal_length(self, image_size: tuple[int, int]) -> float:
        """Return it in pixels, for an image of (width, height)."""
        return min(image_size) / 2 / math.tan(math.radians(self.fovy) / 2)


def _make_forward_quaternion(elevation_degrees: float) -> tuple[float, float, float, float]:
    """Return the orientation of an upright camera that looks along x, raised by the elevation."""
    half_angle = math.radians(90 + elevation_degrees) / 2
    cosine, sine = math.cos(half_angle) / math.sqrt(2), math.sin(half_angle) / math.sqrt(2)
    return cosine, sine, -sine, -cosine


FRONT, WRIST = "front", "wrist"  # their keys in LeRobot's observation
_WRIST_TILT = 0.6  # radians towards the jaws

# The front mount is that of the official URDF, and its field of view is from one owner's calibration.
FRONT_CAMERA = CameraModel((0.13, 0.0, 0.06), _make_forward_quaternion(10), fovy=40.5)
WRIST_CAMERA = CameraModel((0.0, 0.055, -0.048), (math.cos(_WRIST_TILT / 2), -math.sin(_WRIST_TILT / 2), 0, 0), fovy=70)
