import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import mjx_mm
from mjx_mm import Appearance, InputError, MobileTask, Outcome, Randomisation
from mjx_mm.adapters.gym import GymEnv
from mjx_mm.adapters.gym_vector import GymVectorEnv
from mjx_mm.rendering.config import parse_camera_options
from mjx_mm.scene import Camera
from mjx_mm.tasks import load_task
from mjx_mm.util import trees
from tests.test_viewing import gl  # noqa: F401
from tests.variants import XmlTask

pytestmark = pytest.mark.usefixtures("gl")

CAMERA_HEIGHT, SLIDER_TOP = 1.0, 0.3
XML = """
<mujoco>
  <option gravity="0 0 0" timestep="0.1"/>
  <worldbody>
    <light directional="true" dir="0 0 -1"/>
    <camera name="top" pos="0 0 1"/>
    <camera name="side" pos="0 -1 .2" xyaxes="1 0 0 0 0 1"/>
    <geom name="floor" type="plane" size="2 2 1" contype="0" conaffinity="0"/>
    <site name="landmark" pos=".2 .2 .3" size=".1" rgba="0 1 0 1"/>
    <body name="target" mocap="true" pos="-.2 .2 .3"><geom size=".1" rgba="0 1 0 1" contype="0" conaffinity="0"/></body>
    <body name="post" mocap="true" pos="0 -.3 .05"><geom type="box" size=".05 .05 .05" rgba="0 0 1 1"/></body>
    <body name="slider" pos="0 0 .2">
      <joint name="x" type="slide" axis="1 0 0"/>
      <geom type="box" size=".1 .1 .1" rgba="1 0 0 1" mass="1"/>
    </body>
  </worldbody>
  <actuator><position joint="x" kp="10"/></actuator>
  <sensor><jointpos name="x" joint="x"/></sensor>
</mujoco>"""
SIZE = (32, 24)
ALL_IMAGES = {"cameras": ("top", "side"), "image_size": SIZE, "depth": True, "segmentation": True}
RANDOMISED = {"cameras": ("top",), "image_size": SIZE, "appearance": Appearance(texture_count=4)}


class Slider(XmlTask):
    """An episode ends when the slider passes x = 0.2."""

    def __init__(self):
        super().__init__(XML)

    def start(self, key):
        return self.rest()._replace(qpos=jax.random.uniform(key, (1,), minval=-0.03, maxval=0.03)), ()

    def observe(self, now):
        return self.get_sensor(now.sim, "x")

    def terminate(self, now):
        return Outcome(now.sim.qpos[0] > 0.2)


class MappingSlider(Slider):
    def observe(self, now):
        return {"position": now.sim.qpos, "top": now.sim.qvel}


def assert_trees_equal(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def get_mask(env, segmentation, name):
    return np.isin(segmentation, [geom_id for geom_id, each in env.get_segmentation_names().items() if each == name])


def remove_images(state):
    noiseless = state.noiseless and tuple(obs["state"] for obs in state.noiseless)
    return state._replace(obs=state.obs["state"], final_obs=state.final_obs["state"], noiseless=noiseless)


def test_the_three_kinds_of_image_agree_with_the_scene():
    env = mjx_mm.make(Slider(), num_envs=2, **ALL_IMAGES)
    obs = env.reset(0).host.obs
    assert {key: (value.shape, value.dtype) for key, value in obs.items() if key.startswith("top")} == {
        "top": ((2, 24, 32, 3), np.uint8),
        "top_depth": ((2, 24, 32), np.float32),
        "top_segmentation": ((2, 24, 32), np.int32),
    }
    slider, floor, post = (get_mask(env, obs["top_segmentation"], name) for name in ("slider", "floor", "post"))
    assert slider[:, 12, 16].all()
    assert post[:, 12:].any() and not post[:, :12].any()  # The top row is first.
    np.testing.assert_allclose(obs["top_depth"][slider], CAMERA_HEIGHT - SLIDER_TOP, atol=1e-4)
    np.testing.assert_allclose(obs["top_depth"][floor], CAMERA_HEIGHT, atol=1e-4)
    assert (obs["top"][:, 12, 16, 0] > obs["top"][:, 12, 16, 1] + 50).all()
    background = get_mask(env, obs["side_segmentation"], "background")
    assert background[:, 0].all()
    assert (obs["side_depth"][background] == env.camera_observer.get_bounds("side_depth")[1]).all()


def count_green_pixels(image):
    red, green, blue = np.moveaxis(np.asarray(image, int), -1, 0)
    return ((green > red + 25) & (green > blue + 10)).sum()


def make_overhead_task(name):
    task = load_task(name)
    task.spec.worldbody.add_camera(name="top", pos=[0.4, 0, 1], fovy=60)
    return task


@pytest.mark.parametrize("name", ["pick-place", "so101-reach", "custom"])
def test_markers_and_sites_are_in_videos_but_not_in_observations(name):
    task = Slider() if name == "custom" else make_overhead_task(name)
    sim = jax.device_get(task.rest())
    sim = sim._replace(mocap_pos=sim.mocap_pos - [0, 0.15, 0])  # The arm would occlude the marker.
    with closing(task.make_camera((96, 96))) as camera:
        assert count_green_pixels(camera.frame(sim, "top")) > 0
    with closing(task.make_camera_observer(parse_camera_options(["top"], 96), {}, "cpu")) as observer:
        assert count_green_pixels(observer.render_images(trees.stack([sim]), np.zeros((1, 2)))["top"]) == 0


def test_each_env_shows_its_own_cube_size():
    class WatchedCube(MobileTask):
        scene_config = MobileTask.scene_config.extend(cameras={"cube": Camera((0, 0, 0.15), (0, 0, 0), parent="cube")})

    randomisation = Randomisation(cube_size=(0.025, 0.05))
    options = {"cameras": ("cube",), "depth": True, "segmentation": True}
    env = mjx_mm.make(WatchedCube(), num_envs=4, randomisation=randomisation, **options)
    state = env.reset(0).host
    sizes = np.array([env.episodes.variation.get_sizes(params)["cube"][2] for params in state.sim.params])
    assert np.ptp(sizes) > 0.005
    np.testing.assert_allclose(state.obs["cube_depth"][:, 32, 32], 0.15 - sizes / 2, atol=1e-4)
    areas = get_mask(env, state.obs["cube_segmentation"], "cube").sum(axis=(1, 2))
    assert areas[sizes.argmax()] > areas[sizes.argmin()]


ACTIONS = np.tile(np.float32([[1], [0.4], [0]]), (8, 1, 1))  # The envs end at different steps, and the last never.


def run_steps(env):
    states = [env.reset(0)]
    for action in ACTIONS:
        states.append(env.step(states[-1], action))
    return trees.stack(states[1:])


@pytest.fixture(scope="module")
def noisy_env():
    return mjx_mm.make(Slider(), num_envs=3, randomisation=Randomisation(encoder_noise=(0.01, 0.02)), **RANDOMISED)


def test_cameras_change_nothing_else_in_the_state(noisy_env):
    expected = run_steps(mjx_mm.make(Slider(), num_envs=3, randomisation=noisy_env.randomisation))
    assert expected.done[:, 0].sum() >= 2 and not expected.done[:, 2].any()
    assert_trees_equal(remove_images(run_steps(noisy_env)), expected)


def test_the_final_image_is_of_the_episode_that_ended(noisy_env):
    states = run_steps(noisy_env)
    without_reset = run_steps(mjx_mm.make(Slider(), num_envs=3, auto_reset=False, **RANDOMISED))
    step = states.done[:, 0].argmax()
    np.testing.assert_array_equal(states.final_obs["top"][step, 0], without_reset.obs["top"][step, 0])
    np.testing.assert_array_equal(states.obs["top"][~states.done], states.final_obs["top"][~states.done])
    state = trees.rows(states, step)
    assert_trees_equal(state.obs["top"], noisy_env.camera_observer.render_images(state.sim, state.key)["top"])
    assert np.abs(state.obs["top"][0].astype(int) - state.final_obs["top"][0]).mean() > 5


def test_jit_and_scan_give_the_same_images(noisy_env):
    def run_scan(key):
        return jax.lax.scan(lambda state, action: (noisy_env.step(state, action),) * 2, noisy_env.reset(key), ACTIONS)

    states, expected = jax.jit(run_scan)(jax.random.key(0))[1], run_steps(noisy_env)
    np.testing.assert_array_equal(states.done, expected.done)
    for name in "obs", "final_obs":
        assert np.abs(np.asarray(getattr(states, name)["top"], int) - getattr(expected, name)["top"]).mean() < 0.01


def test_appearance_depends_on_the_episode_alone(noisy_env):
    states = run_steps(noisy_env)
    corners = states.obs["top"][:, :, :3, :3].astype(int)  # The slider never reaches these pixels.
    assert (corners[:, 2] == corners[0, 2]).all()
    assert np.abs(corners[0, 1] - corners[0, 2]).mean() > 5
    assert np.abs(corners[0, 0] - corners[-1, 0]).mean() > 5
    assert_trees_equal(run_steps(pickle.loads(pickle.dumps(noisy_env))).obs, states.obs)


def test_rendering_works_on_another_thread_and_after_close(noisy_env):
    expected = noisy_env.reset(1).obs
    with ThreadPoolExecutor(2) as executor:
        for state in executor.map(noisy_env.reset, [1] * 4):
            assert_trees_equal(state.obs, expected)
    noisy_env.close()
    assert_trees_equal(noisy_env.reset(1).obs, expected)


def test_a_diverged_state_ends_its_episode(noisy_env):
    state = noisy_env.reset(0)
    state = state._replace(sim=state.sim._replace(qpos=state.sim.qpos.at[0].set(jnp.nan)))
    assert noisy_env.step(state, ACTIONS[0]).terminated.tolist() == [True, False, False]


def test_every_interface_gives_the_same_images_for_a_seed():
    options = ALL_IMAGES | RANDOMISED
    expected = trees.rows(mjx_mm.make(Slider(), **options).reset(5).obs, 0)
    with GymEnv(Slider(), **options) as env:
        obs, _ = env.reset(seed=5)
        assert_trees_equal(obs, expected)
        assert obs in env.observation_space
    with closing(GymVectorEnv(2, Slider(), **options)) as envs:
        obs, _ = envs.reset(seed=4)
        assert_trees_equal(trees.rows(obs, 1), expected)
        assert obs in envs.observation_space
    with mjx_mm.make_dm_env(Slider(), seed=5, flat_observation=True, **options) as env:
        assert_trees_equal(env.reset().observation, expected)


def test_a_registered_env_has_images_and_its_copies_continue():
    with gymnasium.make("mjx_mm/SO101Reach-v0", cameras=["wrist"], image_size=16, appearance=Appearance()) as env:
        first, _ = env.reset(seed=0)
        copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
        action = np.ones(4, np.float32)
        expected = env.step(action)[0]["wrist"]
    assert expected.shape == (16, 16, 3) and (expected != first["wrist"]).any()
    for each in copies:
        with each:
            assert np.abs(each.step(action)[0]["wrist"].astype(int) - expected).mean() < 0.1


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_a_vector_env_reports_the_final_and_the_first_image(mode):
    with GymEnv(MappingSlider(), **RANDOMISED) as env, closing(GymVectorEnv(3, env.task, mode, **RANDOMISED)) as envs:
        env.reset(seed=0)
        envs.reset(seed=0)
        terminated = False
        while not terminated:
            expected_final, _, terminated, _, _ = env.step(ACTIONS[0, 0])
            obs, _, _, _, info = envs.step(ACTIONS[0])
        if mode is AutoresetMode.SAME_STEP:
            final = info["final_obs"][0]
        else:
            final, obs = trees.rows(obs, 0), envs.step(ACTIONS[0])[0]
        assert final in envs.single_observation_space
        np.testing.assert_array_equal(final["top"], expected_final["top"])
        np.testing.assert_array_equal(obs["top"][0], env.reset()[0]["top"])


def test_dm_env_has_a_spec_for_each_entry():
    with mjx_mm.make_dm_env(Slider(), **ALL_IMAGES) as env:
        specs = env.observation_spec()
        assert len(specs) == 7
        for timestep in env.reset(), env.step([1]):
            assert timestep.observation.keys() == specs.keys()
            for key, spec in specs.items():
                spec.validate(timestep.observation[key])
    with pytest.raises(InputError, match="'top' names an image and an observation block"):
        mjx_mm.make_dm_env(MappingSlider(), cameras=("top",))


def test_brax_has_images_under_vmap():
    env = mjx_mm.make_brax_env(Slider(), **RANDOMISED)
    keys = jax.random.split(jax.random.PRNGKey(0), 3)
    expected = env.step(env.reset(keys), ACTIONS[0])
    state = jax.vmap(env.step)(jax.vmap(env.reset)(keys), ACTIONS[0])
    assert env.observation_size == {"state": (1,), "top": (24, 32, 3)}
    np.testing.assert_array_equal(state.obs["top"], expected.obs["top"])
    assert (state.obs["top"][0] != state.obs["top"][1]).any()


def test_warp_renders_what_opengl_does():
    pytest.importorskip("warp", reason="the `warp` extra is not installed")
    options = ALL_IMAGES | {"appearance": Appearance(texture_count=4, shadow_share=0.5)}
    envs = {engine: mjx_mm.make(Slider(), num_envs=3, engine=engine, **options) for engine in ("cpu", "warp")}
    states, expected = run_steps(envs["warp"]), run_steps(envs["cpu"])
    jitted = jax.jit(envs["warp"].step)(trees.rows(states, 0), ACTIONS[1])
    for obs, expected_obs in [
        (states.obs, expected.obs),
        (states.final_obs, expected.final_obs),
        (jax.device_get(jitted.obs), trees.rows(expected.obs, 1)),
    ]:
        for camera in "top", "side":
            assert (obs[f"{camera}_segmentation"] == expected_obs[f"{camera}_segmentation"]).mean() > 0.99
            assert np.quantile(np.abs(obs[f"{camera}_depth"] - expected_obs[f"{camera}_depth"]), 0.98) < 0.01
            assert np.abs(obs[camera].astype(int) - expected_obs[camera]).mean() < 12


@pytest.mark.parametrize("make_env", [mjx_mm.make, GymEnv, lambda task, **options: GymVectorEnv(2, task, **options),
                                      mjx_mm.make_dm_env, mjx_mm.make_brax_env])  # fmt: skip
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cameras": ("rear",)}, "unknown camera 'rear'; valid: top, side"),
        ({"cameras": "top"}, "got the string 'top'"),
        ({"cameras": (0,)}, "sequence of names"),
        ({"cameras": ("top", "top")}, "two entries named 'top'"),
        *[
            ({"cameras": ("top",), "image_size": size}, "image_size must be")
            for size in [0, (64,), (64, 64, 3), (64, -1), (64.0, 64.0), "64", True, 10**5]
        ],
        ({"cameras": ("top",), "depth": "yes"}, "depth must be True or False"),
        ({"cameras": ("top",), "appearance": True}, r"mjx_mm.Appearance\(\)"),
        ({"image_size": 64}, "image_size needs cameras"),
        ({"segmentation": True}, "segmentation needs cameras"),
        ({"appearance": Appearance()}, "appearance needs cameras"),
    ],
)
def test_bad_options_are_refused(make_env, options, cause):
    with pytest.raises(InputError, match=cause):
        make_env(Slider(), **options)


def test_other_mistakes_are_refused(noisy_env):
    with pytest.raises(InputError, match="GB of memory"):
        mjx_mm.make(Slider(), num_envs=100_000, cameras=("top",), image_size=4096)
    with pytest.raises(InputError, match="segmentation=True"):
        noisy_env.get_segmentation_names()
    with pytest.raises(InputError, match="not of an env with cameras"):
        noisy_env.step(remove_images(noisy_env.reset(0)), ACTIONS[0])


def test_the_benchmark_runs_every_contender(cli):
    results = json.loads(cli("bench", "render", "--num-envs", 2, "--seconds", 0, "--json")[1])["races"]
    assert [len(rows) for rows in results.values()] == [3, 3]
    assert all(row["steps_per_second"] > 0 for rows in results.values() for row in rows.values())
