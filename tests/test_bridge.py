import json
from collections import deque
from types import SimpleNamespace

import mujoco
import numpy as np
import onnx
import pytest

from mjx_mm import InputError, LeKiwiBridge, MobileTask, make
from mjx_mm.lerobot import controller as lerobot
from mjx_mm.lerobot.controller import POSITION_KEYS, VELOCITY_KEYS
from mjx_mm.policies import SHIPPED_POLICY
from tests.test_docs import SAMPLES

MOTORS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"]
TICKS = [2500, 2270, 2200, 2160, 4095]
CALIBRATION = {
    f"arm_{m}": {"range_min": 2048 - t // 2, "range_max": 2048 - t // 2 + t} for m, t in zip(MOTORS, TICKS, strict=True)
}
WHEEL_ANGLES = np.radians([150, -90, 30])
KINEMATICS = np.column_stack([np.cos(WHEEL_ANGLES), np.sin(WHEEL_ANGLES), [0.125] * 3]) / 0.05
STALL = 2.94
PERIOD = 0.034
WHEEL_SPEED_STEP = 50 * 2 * np.pi / 4096
MAX_STEP_DEGREES = np.degrees(0.5 * PERIOD) + 1e-6


class SimulatedLeKiwi:
    """It speaks LeRobot's dicts, through 12-bit encoders, and its gripper has the servo's whole torque."""

    def __init__(self, use_degrees, qpos, goal):
        self.model = MobileTask(scene="reference").simulation_spec.compile()
        jaw = self.model.actuator("gripper")
        jaw.forcerange, jaw.gainprm[0], jaw.biasprm[1] = [-STALL, STALL], 16, -16
        self.data, self.goal = mujoco.MjData(self.model), goal
        self.data.qpos, self.units = qpos, np.full(5, 360 / 4095) if use_degrees else 200 / np.array(TICKS)

    def get_observation(self):
        ticks = np.round([self.data.joint(m).qpos[0] * 4095 / (2 * np.pi) for m in MOTORS])
        wheel_speeds = np.array([self.data.joint(f"{w}_wheel").qvel[0] for w in ("left", "back", "right")])
        x, y, theta = np.linalg.solve(KINEMATICS, np.round(wheel_speeds / WHEEL_SPEED_STEP) * WHEEL_SPEED_STEP)
        arm = {f"arm_{m}.pos": value for m, value in zip(MOTORS, ticks * self.units, strict=True)}
        jaw = np.round(self.data.joint("gripper").qpos[0] * 4095 / (2 * np.pi)) * 2 * np.pi / 4095
        gripper = np.interp(jaw, self.model.joint("gripper").range, [0, 100])
        return arm | {"arm_gripper.pos": gripper, "x.vel": x, "y.vel": y, "theta.vel": np.degrees(theta)}

    def tracker(self):
        base, cube = (self.data.joint(name).qpos for name in ("chassis", "cube"))
        return {
            "base": (base[:3].copy(), base[3:].copy()),
            "cube": (cube[:3].copy(), cube[3:].copy()),
            "goal": self.goal,
            "measured_at": self.data.time,
        }

    def send_action(self, action):
        self.data.ctrl[:3] = KINEMATICS @ [action["x.vel"], action["y.vel"], np.radians(action["theta.vel"])]
        self.data.ctrl[3:8] = np.array([action[f"arm_{m}.pos"] for m in MOTORS]) / self.units * 2 * np.pi / 4095
        self.data.ctrl[8] = np.interp(action["arm_gripper.pos"], [0, 100], self.model.joint("gripper").range)
        mujoco.mj_step(self.model, self.data, 17)

    def step_bridge(self, bridge, **overrides):
        inputs = {"observation": self.get_observation(), **self.tracker(), "now": self.data.time}
        return bridge.step(**inputs | overrides)

    def get_base_position(self):
        return self.data.joint("chassis").qpos[:2].copy()


class ClientDouble:
    """LeKiwiClient 0.7.1's interface: no `stop_base`, no `config.use_degrees`, and an empty `calibration`.

    Like it, this returns queued messages first, and its last observation while the queue is empty.
    """

    __slots__ = ("_last_observation", "_queue", "_robot", "calibration", "config")

    def __init__(self, robot, queue):
        self.config = SimpleNamespace(id=None, remote_ip="127.0.0.1", cameras={}, polling_timeout_ms=15)
        self.calibration = {}
        self._robot = robot
        self._queue = queue
        self._last_observation = {}

    def get_observation(self):
        if self._queue:
            message = self._queue.popleft()
            self._last_observation = message | {"observation.state": np.array(list(message.values()), np.float32)}
        return self._last_observation

    def send_action(self, action):
        self._robot.send_action(json.loads(json.dumps(action)))
        self._queue.append(self._robot.get_observation())


@pytest.fixture(scope="module")
def starts():
    sim = make(num_envs=24, engine="cpu", scene="reference", auto_reset=False).reset(2).sim
    return list(zip(np.asarray(sim.qpos), np.asarray(sim.mocap_pos)[:, 0], strict=True))


def test_it_picks_and_places_at_30_hz_without_stalling_the_gripper(starts):
    placed, torques, statuses = 0, [], set()
    for i, start in enumerate(starts):
        robot = SimulatedLeKiwi(i % 2, *start)
        bridge = LeKiwiBridge(SHIPPED_POLICY, use_degrees=bool(i % 2), calibration=CALIBRATION)
        while not bridge.done and robot.data.time < 20:
            robot.send_action(bridge.step(robot.get_observation(), **robot.tracker(), now=robot.data.time))
            statuses.add(bridge.status)
            torques.append(-robot.data.actuator("gripper").force[0])
        placed += bridge.status == "success" and np.linalg.norm(robot.data.joint("cube").qpos[:3] - robot.goal) < 0.04
    assert placed >= 0.9 * len(starts)
    assert max(torques) < 0.75 * STALL
    assert statuses <= {"running", "success", "timeout"}


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ({"measured_at": -1}, "stale"),
        ({"measured_at": np.nan}, "stale"),
        ({"measured_at": None}, "stale"),
        ({"now": np.nan}, "non-finite"),
        ({"goal": [np.nan, 0, 0]}, "non-finite"),
        ({"cube": None}, "unreadable"),
        ({"base": ([0, 0, 0], [0, 0, 0, 0])}, "quaternion"),
        ({"observation": {}}, "unreadable"),
    ],
)
def test_bad_input_stops_the_base_and_holds_the_arm(starts, fault, status):
    robot, bridge = SimulatedLeKiwi(True, *starts[0]), LeKiwiBridge(SHIPPED_POLICY, use_degrees=True)
    for _ in range(10):
        robot.send_action(moving := robot.step_bridge(bridge))
    assert any(moving[key] for key in ("x.vel", "y.vel"))
    assert robot.step_bridge(bridge, **fault) == moving | {"x.vel": 0, "y.vel": 0, "theta.vel": 0}
    assert status in bridge.status
    assert abs(robot.step_bridge(bridge)["x.vel"]) <= 0.6 * 0.02 + 1e-9
    assert bridge.status == "running"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"use_degrees": False}, "calibration"),
        ({"use_degrees": False, "calibration": {}}, "calibration"),
        (
            {"use_degrees": False, "calibration": CALIBRATION | {"arm_wrist_roll": {"range_min": 9, "range_max": 9}}},
            "got",
        ),
        ({"use_degrees": True, "timeout": np.inf}, "timeout"),
        ({"use_degrees": True, "max_age": 0}, "max_age"),
        ({"use_degrees": True, "max_squeeze": 1.5}, "max_squeeze"),
    ],
)
def test_invalid_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        LeKiwiBridge(SHIPPED_POLICY, **options)


@pytest.mark.parametrize("field", ["robot_sha256", "rig"])
def test_an_imported_robot_named_lekiwi_is_refused(tmp_path, field):
    model = onnx.load(SHIPPED_POLICY)
    metadata = {entry.key: entry for entry in model.metadata_props}
    rig = json.loads(metadata["rig"].value)
    rig["chain"]["axis"][0] = [-value for value in rig["chain"]["axis"][0]]
    metadata[field].value = json.dumps(rig) if field == "rig" else "0" * 64
    onnx.save(model, tmp_path / "policy.onnx")
    with pytest.raises(InputError, match=f"{field} .* built-in lekiwi"):
        LeKiwiBridge(tmp_path, use_degrees=True)


def start_episode(start, step_count=0, **options):
    robot = SimulatedLeKiwi(True, *start)
    bridge = LeKiwiBridge(SHIPPED_POLICY, use_degrees=True, **options)
    for _ in range(step_count):
        robot.send_action(robot.step_bridge(bridge))
    return robot, bridge


def get_arm_degrees(values):
    return np.array([values[key] for key in POSITION_KEYS[:-1]])


def is_base_stopped(action):
    return not any(action[key] for key in VELOCITY_KEYS)


def test_stale_input_after_reset_never_commands_the_last_pose(starts):
    robot, bridge = start_episode(starts[0], 10)
    repeated = robot.get_observation()
    robot.step_bridge(bridge, observation=repeated)
    bridge.reset()
    robot.data.joint("wrist_roll").qpos += np.radians(96)
    for observation in {}, repeated:
        assert robot.step_bridge(bridge, observation=observation, measured_at=-1) == dict.fromkeys(VELOCITY_KEYS, 0)
    for _ in range(2):
        action = robot.step_bridge(bridge, measured_at=-1)
        np.testing.assert_allclose(get_arm_degrees(action), get_arm_degrees(robot.get_observation()))
        robot.data.joint("wrist_roll").qpos -= np.radians(50)


@pytest.mark.parametrize(("excess_degrees", "status"), [(20, "running"), (45, "arm_wrist_roll reads 45 degrees")])
def test_a_joint_outside_its_range_does_not_jump(starts, excess_degrees, status):
    robot, bridge = start_episode(starts[0])
    robot.model.jnt_limited[robot.model.joint("wrist_roll").id] = False
    robot.model.actuator("wrist_roll").ctrlrange = [-4, 4]
    robot.data.joint("wrist_roll").qpos = 2.74385 + np.radians(excess_degrees)
    history = [robot.get_observation()]
    for _ in range(40):
        history.append(robot.step_bridge(bridge))
        robot.send_action(history[-1])
    targets = np.array([get_arm_degrees(action) for action in history])
    assert np.abs(np.diff(targets, axis=0)).max() <= MAX_STEP_DEGREES
    assert bridge.status.startswith(status)
    assert (targets[-1, -1] <= np.degrees(2.74385) + 1e-6) == (status == "running")


def test_an_overspeed_ends_the_episode_without_a_jump(starts):
    robot, bridge = start_episode(starts[0], 10)
    previous_action = robot.step_bridge(bridge)
    robot.send_action(previous_action)
    robot.data.joint("shoulder_pan").qpos += 4 * PERIOD
    action = robot.step_bridge(bridge)
    assert (bridge.status, bridge.done) == ("joint_speed", True)
    assert action == previous_action | dict.fromkeys(VELOCITY_KEYS, 0)


def freeze_readings(robot):
    observation = robot.get_observation()
    return lambda: {"observation": dict(observation)}


def freeze_client(robot):
    observation = robot.get_observation() | {"observation.state": np.zeros(9)}
    return lambda: {"observation": observation}


def freeze_poses(robot):
    poses = robot.tracker()
    rng = np.random.default_rng(0)
    return lambda: {"base": (poses["base"][0] + rng.normal(0, 0.001, 3), poses["base"][1]), "cube": poses["cube"]}


def measure_travel(robot, bridge, get_overrides, step_count=90):
    """Return the length of the base's path in metres, and the last action."""
    positions = [robot.get_base_position()]
    for _ in range(step_count):
        action = robot.step_bridge(bridge, **get_overrides())
        robot.send_action(action)
        positions.append(robot.get_base_position())
    return np.linalg.norm(np.diff(positions, axis=0), axis=1).sum(), action


@pytest.mark.parametrize(
    ("freeze", "status", "max_distance"),
    [(freeze_readings, "frozen", 0.25), (freeze_client, "stale", 0.1), (freeze_poses, "the base's pose", 0.25)],
)
@pytest.mark.parametrize(("start_index", "step_count"), [(0, 0), (1, 20), (2, 45)])
def test_frozen_input_stops_the_base_until_it_recovers(starts, freeze, status, max_distance, start_index, step_count):
    robot, bridge = start_episode(starts[start_index], step_count)
    distance, action = measure_travel(robot, bridge, freeze(robot))
    assert distance < max_distance
    assert is_base_stopped(action)
    assert bridge.status.startswith(status)
    while not bridge.done:
        robot.send_action(robot.step_bridge(bridge))
    assert bridge.status == "success"


def test_readings_that_freeze_at_full_speed_stop_the_base_while_the_arm_is_idle(starts):
    robot, bridge = start_episode(starts[0])
    bridge.policy = lambda observation: np.eye(12)[0] + np.eye(12)[1]
    measure_travel(robot, bridge, dict, step_count=15)
    distance, action = measure_travel(robot, bridge, freeze_readings(robot))
    assert 0.1 < distance < 0.25
    assert is_base_stopped(action)


@pytest.mark.parametrize(("heading_degrees", "max_distance"), [(0, 0.1), (5, 0.1), (30, 0.005), (120, 0.005)])
def test_xyzw_quaternions_stop_the_base(starts, heading_degrees, max_distance):
    robot, bridge = start_episode(starts[0])
    half_angle = np.radians(heading_degrees) / 2
    robot.data.joint("chassis").qpos[3:] = [np.cos(half_angle), 0, 0, np.sin(half_angle)]

    def get_xyzw_poses():
        poses = robot.tracker()
        return {name: (poses[name][0], np.roll(poses[name][1], -1)) for name in ("base", "cube")}

    distance, action = measure_travel(robot, bridge, get_xyzw_poses)
    assert distance < max_distance
    assert is_base_stopped(action)


def test_a_stall_is_not_an_overspeed(starts):
    robot, bridge = start_episode(starts[0])
    bridge.policy = lambda observation: np.eye(12)[3]  # Turn the shoulder pan at full speed.
    for step_index in range(30):
        if not 10 < step_index < 18:
            observation = robot.get_observation()
        robot.send_action(robot.step_bridge(bridge, observation=observation))
        assert bridge.status == "running"


def test_a_stationary_robot_runs_until_the_timeout(starts):
    robot, bridge = start_episode(starts[0])
    bridge.policy = lambda observation: np.zeros(12)
    observation = robot.get_observation()
    for now in np.arange(0, 20, 0.125):
        message = observation | {"observation.state": np.zeros(9)}
        robot.step_bridge(bridge, observation=message, now=now, measured_at=now)
        assert bridge.status == "running"
    assert is_base_stopped(robot.step_bridge(bridge, now=20, measured_at=20))
    assert (bridge.status, bridge.done) == ("timeout", True)


def test_an_episode_without_valid_input_times_out(starts):
    robot, bridge = start_episode(starts[0], timeout=3)
    for now in 1, 4:
        robot.step_bridge(bridge, now=now, measured_at=0)
    assert (bridge.status, bridge.done) == ("timeout: stale input", True)


def test_tracker_latency_and_wheel_slip_do_not_stop_the_base(starts):
    robot, bridge = start_episode(starts[0])
    delayed_poses = deque(maxlen=7)
    for _ in range(120):
        delayed_poses.append(robot.tracker())
        action = robot.step_bridge(bridge, **delayed_poses[0])
        assert bridge.status == "running"
        robot.send_action(action | {key: 0.85 * action[key] for key in VELOCITY_KEYS})


@pytest.fixture
def run_sample(monkeypatch):
    """Calls the manual's `pick_and_place` on a ClientDouble, in simulated time."""
    namespace = {}
    exec(next(code for _, code in SAMPLES if "def pick_and_place" in code), namespace)

    def run(robot, queue, tracker):
        namespace["time"] = SimpleNamespace(monotonic=lambda: robot.data.time, sleep=lambda seconds: None)
        monkeypatch.setattr(lerobot, "time", namespace["time"])
        return namespace["pick_and_place"](ClientDouble(robot, queue), lambda: tracker().values())

    return run


def test_the_manuals_sample_places_the_cube_and_ignores_queued_observations(starts, run_sample):
    robot = SimulatedLeKiwi(True, *starts[0])
    observation = robot.get_observation()
    queue = deque([observation | {"arm_shoulder_pan.pos": 90}] * 50 + [observation])
    assert run_sample(robot, queue, robot.tracker) == "success"
    assert np.linalg.norm(robot.data.joint("cube").qpos[:3] - robot.goal) < 0.04


def test_the_manuals_sample_stops_the_base_on_an_exception(starts, run_sample):
    robot = SimulatedLeKiwi(True, *starts[0])

    def track_until_failure():
        if robot.data.time > 1:
            assert robot.data.ctrl[:3].any()
            raise ConnectionError
        return robot.tracker()

    with pytest.raises(ConnectionError):
        run_sample(robot, deque([robot.get_observation()]), track_until_failure)
    assert not robot.data.ctrl[:3].any()
