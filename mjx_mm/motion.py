"""Scripted motion, on NumPy or under jit: inverse kinematics, waypoints and gripper ramps."""

import numpy as np

from mjx_mm.kernel.arrays import Array, namespace, norm, ramp


def _product(a: Array, b: Array) -> Array:
    """`a @ b`, which XLA can fuse with its neighbours, and computes at full precision on every device."""
    return (a[..., None] * b[..., None, :, :]).sum(axis=-2)


def damped_inverse(jacobian: Array, damping: float) -> Array:
    """`Jᵀ(JJᵀ + damping²·I)⁻¹`, which stays bounded at a singularity."""
    xp = namespace(jacobian)
    square = _product(jacobian, jacobian.mT)
    size = square.shape[-1]
    rows = xp.concatenate([square + damping**2 * np.eye(size, dtype=np.float32), jacobian], axis=-1)
    for i in range(size):  # Gauss-Jordan, since LAPACK is called once for each matrix. This one needs no pivoting.
        pivot = rows[..., i, None, :] / rows[..., i, None, i, None]
        rows = xp.where(np.arange(size)[:, None] == i, pivot, rows - rows[..., i, None] * pivot)
    return rows[..., size:].mT


def _apply(matrix: Array, vector: Array) -> Array:
    return (matrix * vector[..., None, :]).sum(axis=-1)


def damped_least_squares(jacobian: Array, error: Array, damping: float = 0.05) -> Array:
    """The joint motion that best gives `error`, a motion of the tip."""
    return _apply(damped_inverse(jacobian, damping), error)


def position_first(jacobian: Array, move: Array, turn: Array, damping: float = 0.01) -> Array:
    """The joint motion that gives `move`, and as much of `turn` as the joints left over allow."""
    linear, angular = jacobian[..., :3, :], jacobian[..., 3:, :]
    inverse = damped_inverse(linear, damping)
    first = _apply(inverse, move)
    spare = angular - _product(_product(angular, inverse), linear)
    return first + damped_least_squares(spare, turn - _apply(angular, first), 10 * damping)


def trapezoid_duration(distance: Array, speed: float, acceleration: float) -> Array:
    """Seconds to cover a distance from rest to rest. A short move never reaches `speed`."""
    xp = namespace(distance)
    peak = xp.minimum(speed, xp.sqrt(distance * acceleration))
    return distance / xp.maximum(peak, 1e-9) + peak / acceleration


def trapezoid(time: Array, distance: Array, speed: float, acceleration: float) -> Array:
    """The distance covered after `time` seconds of speeding up, cruising and slowing down."""
    xp, total = namespace(time, distance), trapezoid_duration(distance, speed, acceleration)
    rise = xp.minimum(speed, xp.sqrt(distance * acceleration)) / acceleration
    time = xp.clip(time, 0, total)
    starting, stopping = xp.minimum(time, rise), xp.maximum(time - (total - rise), 0)
    return acceleration * (starting**2 / 2 + rise * (time - starting) - stopping**2 / 2)


def arrival_times(points: Array, speed: float, acceleration: float, dwell: Array = 0.0) -> Array:
    """When `follow_waypoints` reaches each point after the first."""
    legs = trapezoid_duration(norm(points[1:] - points[:-1]), speed, acceleration)
    return namespace(points).cumsum(legs + dwell) - dwell


def follow_waypoints(time: Array, points: Array, speed: float, acceleration: float, dwell: Array = 0.0) -> Array:
    """The position at `time` along straight legs through `points`, resting `dwell` seconds after each leg."""
    xp, legs = namespace(time, points), points[1:] - points[:-1]
    lengths = norm(legs)
    departures = arrival_times(points, speed, acceleration, dwell) - trapezoid_duration(lengths, speed, acceleration)
    covered = trapezoid(xp.asarray(time)[..., None] - departures, lengths, speed, acceleration)
    return points[0] + ((covered / xp.maximum(lengths, 1e-9))[..., None] * legs).sum(axis=-2)


def gripper_ramp(time: Array, start: Array, end: Array, duration: float) -> Array:
    """From `start` to `end` in `duration` seconds, with no jump in speed at either end."""
    share = ramp(time, 0, duration)
    return start + (end - start) * share**2 * (3 - 2 * share)
