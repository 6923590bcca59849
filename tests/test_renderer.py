from contextlib import closing

import mujoco
import numpy as np
import pytest

from mjx_mm.bench.rendering import make_plain_renderer
from mjx_mm.rendering.renderer import Renderer
from mjx_mm.scene import world
from tests.test_viewing import gl  # noqa: F401

pytestmark = pytest.mark.usefixtures("gl")
SIZE = (64, 48)


def make_model(has_spot_light=False, **camera_options):
    """An infinite floor, with long geoms of each primitive type on every side of the camera."""
    spec = mujoco.MjSpec()
    world.add_floor(spec)
    if has_spot_light:
        spec.worldbody.add_light(pos=[0, 1, 2], cutoff=40)
    spec.worldbody.add_camera(name="view", pos=[0.3, 0.1, 0.4], **camera_options)
    rng = np.random.default_rng(0)
    for geom_type in 8 * ["SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX"]:
        spec.worldbody.add_geom(
            type=getattr(mujoco.mjtGeom, f"mjGEOM_{geom_type}"),
            pos=rng.uniform([-1.5, -1.5, 0], [1.5, 1.5, 1]),
            quat=rng.normal(size=4),
            size=rng.uniform([0.04, 0.1, 0.04], [0.1, 0.3, 0.1]),
            rgba=[*rng.uniform(size=3), 1],
        )
    spec.visual.quality.shadowsize = 1024
    return spec.compile()


def render_plain_images(renderer, data):
    renderer.update_scene(data, "view")
    rgb = renderer.render()
    renderer.enable_depth_rendering()
    depth = renderer.render()
    renderer.enable_segmentation_rendering()
    segmentation = renderer.render()[..., 0]
    renderer.disable_segmentation_rendering()
    return rgb, depth, segmentation


@pytest.mark.parametrize(
    ("options", "has_shadows"),
    [
        ({}, False),
        ({}, True),
        ({"has_spot_light": True}, False),
        ({"proj": mujoco.mjtProjection.mjPROJ_ORTHOGRAPHIC, "fovy": 2}, False),
        ({"sensor_size": [4, 3], "resolution": SIZE, "focal_length": [3, 3], "principal_length": [1, 0.5]}, False),
    ],
)
def test_images_match_those_of_mujocos_renderer(options, has_shadows):
    model, plain_model = make_model(**options), make_model(**options)
    data = mujoco.MjData(model)
    with closing(Renderer(model, SIZE)) as renderer, make_plain_renderer(plain_model, SIZE, has_shadows) as plain:
        view = renderer.get_view("view")
        for index in range(8):  # from straight down to above the horizon, while turning
            mujoco.mju_euler2Quat(model.cam_quat[0], [index, index / 4, 0], "zxy")
            mujoco.mj_forward(model, data)
            rgb, depth, segmentation = render_plain_images(plain, data)
            assert np.abs(renderer.render_rgb(data, view, has_shadows).astype(int) - rgb).mean() < 1.5
            assert (renderer.render_segmentation(data, view) == segmentation).mean() > 0.985
            assert np.quantile(np.abs(renderer.render_depth(data, view) / depth - 1), 0.9) < 0.01
    np.testing.assert_array_equal(model.geom_size, plain_model.geom_size)
    np.testing.assert_array_equal(model.geom_group, plain_model.geom_group)


def test_a_geom_that_grows_into_view_is_drawn():
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><statistic extent="1"/><worldbody><camera name="view"/><geom size=".1" pos="1 0 -1"/></worldbody>'
        "</mujoco>"
    )
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    with closing(Renderer(model, SIZE)) as renderer:
        view = renderer.get_view("view")
        assert (renderer.render_segmentation(data, view) == -1).all()
        model.geom_size[0, 0] = 0.6
        assert (renderer.render_segmentation(data, view) == 0).any()
    with pytest.raises(RuntimeError, match="closed"):
        renderer.render_rgb(data, view)
