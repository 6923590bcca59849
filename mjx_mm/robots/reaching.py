"""Inverse kinematics within the joint limits, for many targets at once."""

import numpy as np

from mjx_mm import motion
from mjx_mm.kernel import frames
from mjx_mm.kernel.arrays import norm
from mjx_mm.kernel.rig import Rig
from mjx_mm.robots.descriptor import Grasp

_MARGIN, _ITERATIONS = 0.05, 50


def solve(
    rig: Rig, arm: np.ndarray, target: np.ndarray, grasp: Grasp, pointing: np.ndarray, weight: float = 0.1
) -> tuple[np.ndarray, np.ndarray]:
    """Poses with the EEF at `target`, the fingers along `pointing` and the jaws level; and which are that good.

    `weight` is the metres that a radian of tilt is worth.
    """
    scale, margin = (np.repeat([1, weight], 3), np.minimum(_MARGIN * rig.arm_unit, (rig.arm_max - rig.arm_min) / 4))
    low, high = rig.arm_min + margin, rig.arm_max - margin
    for _ in range(_ITERATIONS):
        eef = rig.chain.tip(arm)
        fingers, jaws = (
            frames.rotate(eef.quat, frames.unit(np.array(axis, float))) for axis in (grasp.approach, grasp.closing)
        )
        turn = np.cross(fingers, pointing) + np.cross(jaws, frames.unit(jaws * [1, 1, 0]))
        error = np.concatenate([np.broadcast_to(target - eef.pos, turn.shape), turn], axis=-1)
        jacobian = rig.chain.jacobian(arm) * scale[:, None] * rig.arm_unit
        push = (jacobian * (error * scale)[..., None]).sum(axis=-2)
        jacobian = jacobian * ~((arm <= low) & (push < 0) | (arm >= high) & (push > 0))[..., None, :]
        step = motion.damped_least_squares(jacobian, error * scale, 0.02)
        arm = np.clip(arm + rig.arm_unit * step / np.maximum(1, norm(step) / 0.5)[..., None], low, high)
    return arm, (norm(error[..., :3]) < 0.004) & (norm(turn) < 0.1) & (fingers @ pointing > 0)
