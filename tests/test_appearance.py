import math
from contextlib import closing
from dataclasses import replace

import jax
import mujoco
import numpy as np
import pytest

from mjx_mm import Appearance, InputError, MobileTask, make
from mjx_mm.rendering import props
from mjx_mm.rendering.appearance import AppearanceSampler, extend_spec
from mjx_mm.rendering.config import CameraConfig
from mjx_mm.util import trees
from tests.test_viewing import gl  # noqa: F401
from tests.variants import XmlTask

CONSTANT = Appearance(
    texture_count=0,
    lights=False,
    robot_colors=False,
    color_jitter=0,
    distractor_count=0,
    furniture_count=0,
    camera_angle=0,
    camera_position=0,
    fovy_error=0,
)


@pytest.fixture(scope="module")
def task():
    task = MobileTask()
    task.spec.worldbody.add_camera(name="overview", pos=[-0.4, -0.6, 0.5], xyaxes=[1, -1, 0, 0.3, 0.3, 1], fovy=80)
    return task


def render_episodes(task, appearance, count=6):
    """Return the images of one physical state in `count` episodes."""
    config = CameraConfig(("overview",), (64, 48), appearance=appearance)
    sim = trees.stack([jax.device_get(task.rest())] * count)
    with closing(task.make_camera_observer(config, {}, "cpu")) as observer:
        return observer.render_images(sim, np.arange(2 * count, dtype=np.uint32).reshape(count, 2))["overview"]


def make_sampler(task, appearance):
    model = extend_spec(task.simulation_spec, appearance).compile()
    return model, AppearanceSampler(model, appearance)


@pytest.mark.usefixtures("gl")
def test_with_every_field_off_the_scene_is_unchanged(task):
    np.testing.assert_array_equal(render_episodes(task, CONSTANT), render_episodes(task, None))


@pytest.mark.usefixtures("gl")
@pytest.mark.parametrize(
    "change",
    [
        {"texture_count": 4},
        {"lights": True},
        {"robot_colors": True},
        {"color_jitter": 0.1},
        {"distractor_count": 8},
        {"furniture_count": 8},
        {"shadow_share": 0.5},
        {"camera_angle": 0.03},
        {"camera_position": 0.01},
        {"fovy_error": 0.04},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_field_alone_varies_the_images(task, change):
    images = render_episodes(task, replace(CONSTANT, **change))
    assert np.ptp(images, axis=0).max() > 10


def test_a_sample_does_not_depend_on_earlier_samples(task):
    _, sampler = make_sampler(task, Appearance(texture_count=4))
    first, other, repeated = (sampler.sample(np.random.default_rng(seed)) for seed in (0, 1, 0))
    for name, values in first.fields.items():
        np.testing.assert_array_equal(repeated.fields[name], values)
    assert (other.fields["geom_rgba"] != first.fields["geom_rgba"]).any()


def test_camera_errors_have_the_requested_magnitudes(task):
    model, sampler = make_sampler(task, replace(CONSTANT, camera_angle=0.05, camera_position=0.01, fovy_error=0.1))
    nominal = {name: getattr(model, name).copy() for name in ("cam_pos", "cam_quat", "cam_fovy")}
    rng = np.random.default_rng(0)
    samples = trees.stack([sampler.sample(rng).fields for _ in range(100)])
    angles = 2 * np.arccos(np.abs((samples["cam_quat"] * nominal["cam_quat"]).sum(axis=-1)))
    assert np.sqrt(np.mean(angles**2) / 3) == pytest.approx(0.05, rel=0.1)
    assert (samples["cam_pos"] - nominal["cam_pos"]).std() == pytest.approx(0.01, rel=0.1)
    assert 0.09 < np.abs(samples["cam_fovy"] / nominal["cam_fovy"] - 1).max() <= 0.1


def test_distractors_differ_from_the_cube_and_are_hidden_where_it_is(task):
    model, sampler = make_sampler(task, replace(CONSTANT, distractor_count=8))
    sample = sampler.sample(np.random.default_rng(0))
    distractors = np.flatnonzero(sample.roles == props.Role.OBJECT)
    distances = props.get_color_distance(model.geom_rgba[distractors, :3], model.geom("cube").rgba[:3])
    assert len(distractors) >= 4 and distances.min() >= props.MIN_COLOR_DISTANCE
    data = mujoco.MjData(model)
    data.joint("cube").qpos[:3] = model.geom_pos[distractors[0]]
    mujoco.mj_kinematics(model, data)
    sampler.hide_overlapped_distractors(sample, data)
    assert model.geom_rgba[distractors[0], 3] == 0 and model.geom_rgba[distractors[1:], 3].any()


@pytest.mark.parametrize(
    "options",
    [{"texture_count": -1}, {"distractor_count": 2.5}, {"color_jitter": math.nan}, {"fovy_error": 1}, {"lights": "no"}],
)
def test_an_invalid_value_is_refused(options):
    with pytest.raises(InputError, match=f"Appearance.{next(iter(options))} must be"):
        Appearance(**options)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [('mode="trackcom"', "camera_angle=0"), ('sensorsize="4 3" focal="3 3" resolution="4 3"', "fovy_error=0")],
)
def test_a_camera_error_that_cannot_apply_is_refused(attributes, cause):
    body = f'<body><joint/><geom size=".1"/><camera name="view" {attributes}/></body>'
    task = XmlTask(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
    with pytest.raises(InputError, match=cause):
        make(task, cameras=("view",), appearance=Appearance())


@pytest.mark.usefixtures("gl")
def test_props_show_whatever_the_scenes_compiler_options_and_defaults():
    task = XmlTask("""
        <mujoco>
          <compiler discardvisual="true" fusestatic="true"/>
          <default><geom group="3"/></default>
          <worldbody>
            <camera name="overview" pos="0 0 4"/>
            <body><geom size=".1"/><geom size=".2" contype="0" conaffinity="0"/></body>
            <body><joint/><geom size=".1"/></body>
          </worldbody>
        </mujoco>""")
    assert np.ptp(render_episodes(task, replace(CONSTANT, distractor_count=8)), axis=0).max() > 10
