"""Where the SO-101's fingers are, so that they are not taken for an object or an obstacle of their color."""

import numpy as np

# Metres and radians, in the frame of the gripper's body.
_FIXED_FINGER = np.array([[-0.026, 0, -0.04], [-0.012, 0, -0.101]])
_JAW_PIVOT = np.array([0.0202, 0, -0.0234])
_JAW_TIP = np.array([-0.008, 0, -0.079])  # from the pivot, at an angle of 0
_JAW_RANGE = (-0.17453, 1.74533)
_POINTS_PER_FINGER = 12


def get_finger_points(opening: float) -> np.ndarray:
    """Return points along the centre lines of both fingers, for an opening from 0 to 1."""
    angle = _JAW_RANGE[0] + opening * (_JAW_RANGE[1] - _JAW_RANGE[0])
    cosine, sine = np.cos(angle), np.sin(angle)
    tip = _JAW_PIVOT + np.array([[cosine, 0, -sine], [0, 1, 0], [sine, 0, cosine]]) @ _JAW_TIP
    starts, ends = np.array([_FIXED_FINGER[0], _JAW_PIVOT]), np.array([_FIXED_FINGER[1], tip])
    fractions = np.linspace(0, 1, _POINTS_PER_FINGER)[:, None, None]
    return (starts + fractions * (ends - starts)).reshape(-1, 3)
