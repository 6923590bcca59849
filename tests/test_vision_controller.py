import json

import numpy as np
import pytest

from mjx_mm import InputError, VisionController
from mjx_mm.evaluation.vision import VisionSetup, make_robot, prepare_room
from mjx_mm.kernel import frames
from mjx_mm.lerobot.controller import POSITION_KEYS, VELOCITY_KEYS
from mjx_mm.policies import SHIPPED_POLICY, SHIPPED_TIDY_POLICIES
from tests.conftest import python
from tests.test_docs import SAMPLES

SETUP = VisionSetup(has_hardware_errors=True, seed=1000)
TARGETS = {
    "object_color": (200, 30, 30),
    "object_size": 0.035,
    "bin_color": (30, 160, 80),
    "bin_size": (0.15, 0.15, 0.06),
}


def start_episode(index=1, **options):
    robot = make_robot(SETUP)
    return robot, VisionController(**prepare_room(robot, SETUP, index), **options)


def run_until(robot, controller, condition, change_observation=lambda observation: observation):
    """Return the last action."""
    while not controller.done:
        action = controller.step(change_observation(robot.get_observation()), now=robot.time)
        robot.send_action(action)
        assert not robot.env.state.terminated
        if condition():
            break
    return action


def is_base_stopped(action):
    return not any(action[key] for key in VELOCITY_KEYS)


def get_object_joint(robot):
    joints = (robot.env.data.joint(f"object_{index}") for index in range(3))
    return next(joint for joint in joints if joint.qpos[0] < 10)


def test_it_tidies_from_the_folded_pose_without_a_jump():
    robot, controller = start_episode()
    assert robot.get_observation()["arm_shoulder_lift.pos"] < -90
    targets, times, phases = [], [], set()
    while not controller.done:
        action = controller.step(robot.get_observation(), now=robot.time)
        targets.append([action[key] for key in POSITION_KEYS[:-1]])
        times.append(robot.time)
        phases.add(controller.phase)
        robot.send_action(action)
    assert (controller.status, controller.placed_count, bool(robot.env.state.info["is_success"])) == (
        "success",
        1,
        True,
    )
    assert is_base_stopped(action)
    assert phases == {"search", "approach", "grasp", "carry", "inspect", "drop"}
    assert (np.abs(np.diff(targets, axis=0)).max(axis=1) <= np.degrees(0.5) * np.diff(times) + 1e-6).all()


def test_it_claims_no_success_for_an_object_that_does_not_arrive():
    robot, controller = start_episode(timeout=32)
    run_until(robot, controller, lambda: robot.env.state.info["placed_count"])
    assert not controller.done
    get_object_joint(robot).qpos[:3] = 8, 8, 0.05
    run_until(robot, controller, lambda: False)
    assert (controller.status, controller.placed_count) == ("timeout", 0)


@pytest.mark.parametrize("phase", ["grasp", "carry"])
def test_it_searches_again_for_an_object_that_is_taken_away(phase):
    robot, controller = start_episode(timeout=80)
    run_until(robot, controller, lambda: controller.phase == phase)
    base = robot.env.data.joint("chassis").qpos
    get_object_joint(robot).qpos[:3] = base[:3] + frames.rotate(base[3:], np.array([-0.45, 0.1, 0.03]))
    run_until(robot, controller, lambda: False)
    assert (controller.status, bool(robot.env.state.info["is_success"])) == ("success", True)


@pytest.mark.parametrize("camera", ["front", "wrist"])
def test_a_frozen_image_stops_the_base_until_it_changes(camera):
    robot, controller = start_episode(index=2)
    run_until(robot, controller, lambda: robot.time > 3)
    frozen = {camera: robot.get_observation()[camera]}
    action = run_until(robot, controller, lambda: robot.time > 3.5, lambda observation: observation | frozen)
    assert controller.status.startswith(f"frozen image: the {camera} camera")
    assert is_base_stopped(action)
    action = run_until(robot, controller, lambda: robot.time > 4)
    assert (controller.status, is_base_stopped(action)) == ("running", False)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (None, "missing camera: the observation has no image under 'wrist'"),
        (np.zeros((240, 320, 3), np.uint8), "missing image: the wrist camera's image is all zeros"),
        (np.ones((240, 320, 3), np.float32), "the wrist camera's image must be a uint8 RGB array"),
        (np.ones((3, 240, 320), np.uint8), "got uint8 of shape (3, 240, 320)"),
        (np.ones((48, 64, 3), np.uint8), "at least 120 pixels"),
        (b"\xff\xd8", "got bytes"),
    ],
)
def test_a_bad_image_stops_the_base_and_then_ends_the_episode(image, message):
    robot, controller = start_episode(index=2)
    moving_action = run_until(robot, controller, lambda: robot.time > 2.5)
    assert not is_base_stopped(moving_action)
    action = run_until(robot, controller, lambda: True, lambda observation: observation | {"wrist": image})
    assert message in controller.status
    assert (is_base_stopped(action), controller.done) == (True, False)
    assert [action[key] for key in POSITION_KEYS] == [moving_action[key] for key in POSITION_KEYS]
    run_until(robot, controller, lambda: robot.time > 9, lambda observation: observation | {"wrist": image})
    assert controller.done
    assert message in controller.status


def test_frozen_readings_stop_the_base():
    robot, controller = start_episode(index=2)
    run_until(robot, controller, lambda: robot.time > 3)
    frozen = {key: robot.get_observation()[key] for key in POSITION_KEYS + VELOCITY_KEYS}
    action = run_until(robot, controller, lambda: robot.time > 4, lambda observation: observation | frozen)
    assert controller.status.startswith("frozen input")
    assert is_base_stopped(action)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"object_size": 35}, "object_size must be a width in metres"),
        ({"bin_size": (0.15, 0.15)}, r"bin_size must be \(x, y, height\)"),
        ({"bin_size": (0.15, 0.15, 0.3)}, r"\[0.03, 0.1\]"),
        ({"object_color": (1.0, 0.0, 0.0)}, "object_color runs from 0 to 255"),
        ({"bin_color": "green"}, "bin_color must be"),
        ({"bin_color": (205, 32, 30)}, "too similar"),
        ({"object_count": 0}, "object_count must be an integer from 1 to 3"),
        ({"front_camera": 40.5}, "front_camera must be a mjx_mm.CameraModel"),
        ({"policy": SHIPPED_POLICY}, "task_id"),
        ({"policy": SHIPPED_TIDY_POLICIES["so101"]}, "robot_id"),
        ({"use_degrees": False}, "calibration"),
    ],
)
def test_a_bad_argument_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        VisionController(**TARGETS | options)


def test_it_needs_only_numpy_and_onnx_runtime():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["jax", "mujoco", "gymnasium", "onnx", "pydantic", "scipy", "chex", "PIL"]))
import numpy as np, mjx_mm
controller = mjx_mm.VisionController(**{TARGETS})
image = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
action = controller.step(dict.fromkeys({POSITION_KEYS + VELOCITY_KEYS}, 0) | dict(front=image, wrist=image))
print(controller.status, len(action))
"""
    assert python("-c", script).stdout == "running 9\n"


def test_the_manuals_loop_stops_the_base_on_an_exception():
    namespace = {}
    exec(next(code for page, code in SAMPLES if page == "vision" and "def tidy" in code), namespace)
    robot, _ = start_episode()
    actions = []

    class FailingClient:
        def get_observation(self):
            if len(actions) == 5:
                raise ConnectionError
            return robot.get_observation()

        def send_action(self, action):
            actions.append(action)
            robot.send_action(action)

    with pytest.raises(ConnectionError):
        namespace["tidy"](FailingClient())
    assert len(actions) == 6
    assert is_base_stopped(actions[-1])


def test_eval_runs_from_the_cameras(cli):
    flags = ["--vision", "--hardware-errors", "--object-counts", 3, "--episodes", 2, "--seed", 1000, "--json"]
    status, output, _ = cli("eval", *flags)
    report = json.loads(output)["3 objects"]
    assert (status, report["episodes"], report["false_claims"]) == (0, 2, 0)
    assert report["successes"] >= 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vision", "--policy", "expert", "--robustness"], "omit --policy, --robustness"),
        (["--vision", "--object-counts", 4], "--object-counts must be from 1 to 3"),
        (["--vision", SHIPPED_POLICY], "task_id"),
        (["--vision", "--detector", "absent.onnx"], "no detector file"),
        (["--object-counts", 1], "go with --vision"),
    ],
)
def test_eval_refuses_flags_that_cannot_apply(cli, flags, message):
    status, _, error = cli("eval", *flags)
    assert (status, message in error) == (2, True)
