import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mjx_mm import motion
from tests.conftest import ROOT, python


@given(st.floats(1e-3, 2), st.floats(0.05, 1), st.floats(0.1, 5))
def test_a_trapezoid_arrives_within_its_limits(distance, speed, acceleration):
    times = np.linspace(0, motion.trapezoid_duration(distance, speed, acceleration), 400)
    covered = motion.trapezoid(times, distance, speed, acceleration)
    np.testing.assert_allclose(covered[[0, -1]], [0, distance], atol=1e-9)
    assert np.diff(covered).max() / times[1] <= speed * 1.001
    np.testing.assert_allclose(
        np.abs(np.diff(covered, 2)).max() / times[1] ** 2,
        acceleration,
        rtol=1e-3,
        atol=acceleration * (speed / acceleration < 2 * times[1]),
    )


def test_waypoints_are_met_under_jit():
    points = np.array([[0, 0, 0], [0.3, 0, 0], [0.3, 0, 0], [0.3, 0.01, 0.2]])
    at = jax.jit(lambda time: motion.follow_waypoints(time, points, 0.1, 0.5, 0.3))
    np.testing.assert_allclose(at(motion.arrival_times(points, 0.1, 0.5, 0.3) + 0.1), points[1:], atol=1e-6)


def test_damped_least_squares_solves_its_problem():
    rng = np.random.default_rng(0)
    jacobian, error = rng.normal(size=(3, 5)), rng.normal(size=3)
    best = np.linalg.lstsq(np.vstack([jacobian, 0.05 * np.eye(5)]), np.append(error, np.zeros(5)))[0]
    np.testing.assert_allclose(jax.jit(motion.damped_least_squares)(jacobian, error), best, atol=1e-4)


def test_a_gripper_ramp_starts_and_ends_gently():
    opening = motion.gripper_ramp(np.array([-1, 0.01, 1, 1.99, 3]), 1.0, 0.2, 2)
    np.testing.assert_allclose(opening, [1, 1, 0.6, 0.2, 0.2], atol=1e-4)


def test_the_waypoint_example_picks_and_places():
    assert python(ROOT / "examples/waypoints.py").stdout.startswith("success: True")
