"""The geometry between a mask and a position, against MuJoCo's own cameras and segmentation."""

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from mjx_mm import CameraModel, InputError
from mjx_mm.lerobot.scripted_motion import FOOTPRINT
from mjx_mm.lerobot.search import SearchMap
from mjx_mm.lerobot.tidy_job import SCAN_POSE
from mjx_mm.perception.cameras import FRONT_CAMERA, WRIST_CAMERA
from mjx_mm.perception.detector_format import PixelClass
from mjx_mm.perception.grasp import JawMonitor
from mjx_mm.perception.gripper_model import get_finger_points
from mjx_mm.perception.regions import find_regions, trace_outline
from mjx_mm.perception.state_filter import StateFilter
from mjx_mm.perception.tracker import Tracker
from mjx_mm.perception.views import View
from mjx_mm.rendering.renderer import Renderer
from mjx_mm.robots.binding import bind
from mjx_mm.robots.robot import load_robot
from mjx_mm.scene import Bin, Box, Fixture, Object, Post, SceneConfig, Sphere, Start
from mjx_mm.scene.build import build_scene
from mjx_mm.scene.robot_geometry import measure_footprint

CAMERAS = {"front": FRONT_CAMERA, "wrist": WRIST_CAMERA}
BIN_SIZE = np.array([0.2, 0.12, 0.06])
CLASSES = {"cube": PixelClass.OBJECT, "ball": PixelClass.OBJECT, "bin": PixelClass.BIN, "post": PixelClass.OBSTACLE}


class ExactDetector:
    """The image that it gets holds each pixel's class."""

    def segment_image(self, image, colors, pixel_count):
        logits = np.where(image[..., 0] == np.arange(len(PixelClass))[:, None, None], 1.0, -1.0)
        return logits.astype(np.float32)


class Room:
    """The robot at the origin. Entities are out of view until they are moved."""

    def __init__(self):
        shapes = {"cube": Box((0.035,) * 3), "ball": Sphere(0.0175), "bin": Bin(tuple(BIN_SIZE))}
        objects = {name: Object(shape, start=Start((-9, 2 * i))) for i, (name, shape) in enumerate(shapes.items())}
        config = SceneConfig(objects=objects, fixtures={"post": Fixture(Post(0.07, 0.26), start=Start((-9, -2)))})
        robot = load_robot()
        self.model = build_scene(robot, "reference", config).compile()
        self.data = mujoco.MjData(self.model)
        self.binding = bind(self.model, robot.descriptor)
        self.renderer = Renderer(self.model, (320, 240), sample_count=0)
        self.filter = StateFilter(self.binding.rig, CAMERAS)
        self.tracker = Tracker(self.filter, 0.035, BIN_SIZE)
        self.time = 0.0

    def set_pose(self, name, x, y, yaw=0.0):
        if name == "post":
            self.model.body(name).pos[:2] = x, y
        else:
            self.data.joint(name).qpos[[0, 1, 3, 6]] = x, y, np.cos(yaw / 2), np.sin(yaw / 2)

    def hold_arm(self, arm, zeros=0.0):
        self.data.qpos = self.binding.set_arm(self.data.qpos, arm + zeros, np.array(0.6))
        mujoco.mj_forward(self.model, self.data)
        for _ in range(6):
            self.time += 0.03
            self.filter.add_readings(self.time, 0.03, np.zeros(3), arm)

    def track_solids(self, camera_name, image_count=4):
        names = [self.model.body(self.model.body_rootid[body]).name for body in self.model.geom_bodyid]
        classes = [CLASSES.get(name, 9 if name == "world" else PixelClass.ROBOT) for name in names]
        geom_ids = self.renderer.render_segmentation(self.data, self.renderer.get_view(camera_name))
        image = np.array([*classes, 9])[geom_ids][..., None].repeat(3, axis=-1)
        for _ in range(image_count):
            camera = self.filter.get_camera_state(camera_name, self.time)
            view = View(camera_name, self.time, CAMERAS[camera_name], camera, image, ExactDetector(), None, 0.6)
            self.tracker.update(view, None)


@pytest.fixture
def room():
    room = Room()
    yield room
    room.renderer.close()


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12), fill=st.nothing()), st.integers(1, 4))
def test_regions_are_those_of_scipy(mask, min_area):
    labels, count = ndimage.label(mask)
    expected = [frozenset(zip(*np.nonzero(labels == label), strict=True)) for label in range(1, count + 1)]
    regions = find_regions(mask, min_area)
    assert {frozenset(zip(*region, strict=True)) for region in regions} == {e for e in expected if len(e) >= min_area}
    assert [region.area for region in regions] == sorted((region.area for region in regions), reverse=True)


def test_an_outline_is_found_between_pixels():
    centre, radius = np.array([14.3, 9.8]), 6.4
    logits = radius - np.linalg.norm(np.indices((20, 30))[::-1].T.swapaxes(0, 1) + 0.5 - centre, axis=-1)
    [region] = find_regions(logits > 0)
    outline = trace_outline(region, logits)
    np.testing.assert_allclose(np.linalg.norm(outline.points - centre, axis=1), radius, atol=0.03)
    assert not outline.is_on_border.any()


@pytest.mark.parametrize("name", CAMERAS)
def test_a_camera_is_where_mujoco_has_it(room, name):
    room.hold_arm(np.array([0.4, -0.3, 0.5, 0.9, -1.1]))
    camera = room.filter.get_camera_state(name, room.time)
    np.testing.assert_allclose(camera.position, room.data.camera(name).xpos, atol=1e-3)
    np.testing.assert_allclose(camera.rotation.ravel(), room.data.camera(name).xmat, atol=1e-4)


def test_the_front_camera_has_the_official_mount(room):
    room.hold_arm(SCAN_POSE)
    camera = room.data.camera("front")
    np.testing.assert_allclose(camera.xpos, [0.13, 0, 0.06], atol=1e-3)
    np.testing.assert_allclose(-camera.xmat[2::3], [np.cos(np.radians(10)), 0, np.sin(np.radians(10))], atol=1e-4)
    assert room.model.camera("front").fovy == 40.5


@pytest.mark.parametrize("opening", [0.0, 0.3, 0.7])
def test_the_fingers_are_where_mujoco_has_them(room, opening):
    room.data.qpos = room.binding.set_arm(room.data.qpos, SCAN_POSE, np.array(opening))
    mujoco.mj_forward(room.model, room.data)
    gripper = room.data.body("gripper")
    tips = gripper.xpos + get_finger_points(opening)[-2:] @ gripper.xmat.reshape(3, 3).T
    for tip, body in zip(tips, ("gripper", "moving_jaw_so101_v1"), strict=True):
        centres = room.data.geom_xpos[room.model.geom_bodyid == room.model.body(body).id]
        assert np.linalg.norm(centres - tip, axis=1).min() < 0.004


def test_the_jobs_footprint_is_the_robots():
    measured = measure_footprint(load_robot())
    np.testing.assert_allclose(np.hstack(FOOTPRINT), np.hstack(measured), atol=1e-4)


@pytest.mark.parametrize(
    ("camera_name", "name", "pose", "tolerance"),
    [
        ("front", "cube", (0.8, 0.1, 0.4), 0.04),
        ("front", "bin", (0.7, -0.1, 1.0), 0.02),
        ("front", "post", (0.8, 0.15, 0.0), 0.05),
        ("front", "post", (0.49, 0.0, 0.0), 0.05),  # Its foot is below the image.
        ("wrist", "cube", (0.29, 0.0, 0.5), 0.004),
        ("wrist", "ball", (0.24, -0.01, 0.0), 0.004),
        ("wrist", "bin", (0.3, 0.0, 2.0), 0.008),  # The border and a finger hide parts of it.
    ],
)
def test_a_solid_is_located_from_its_outline(room, camera_name, name, pose, tolerance):
    room.set_pose(name, *pose)
    room.hold_arm(SCAN_POSE if camera_name == "front" else np.array([0, 0, 0.1, 1.47, 0]))
    room.track_solids(camera_name)
    [track] = room.tracker.get_confirmed(CLASSES[name])
    assert np.linalg.norm(room.tracker.get_position(track) - pose[:2]) < tolerance
    if camera_name == "wrist":
        assert room.tracker.get_yaw(track) == (None if name == "ball" else pytest.approx(pose[2], abs=0.1))


def test_the_wrist_camera_corrects_errors_in_the_joints_zeros(room):
    zeros = np.radians([3, -3, -2, -3, 2])
    room.set_pose("cube", 0.3, 0.0)
    for fraction in np.linspace(0, 1, 8):
        arm = (1 - fraction) * np.array([0, -0.2, 0, 1.5, 0]) + fraction * np.array([0, 0.3, 0.5, 0.77, 0.3])
        room.hold_arm(arm, zeros)
        room.track_solids("wrist", image_count=2)
    [track] = room.tracker.get_confirmed(PixelClass.OBJECT)
    tip = room.binding.rig.chain.tip
    true_offset = np.array([0.3, 0, 0]) - tip(arm + zeros).pos
    estimated_offset = np.append(room.tracker.get_position(track), 0) - tip(arm + room.filter.joint_zeros).pos
    encoder_error = np.linalg.norm(tip(arm + zeros).pos - tip(arm).pos)
    assert np.linalg.norm(estimated_offset - true_offset) < 0.4 * encoder_error


def test_an_object_that_has_gone_is_forgotten_unless_it_is_hidden(room):
    room.set_pose("cube", 0.9, 0.0)
    room.hold_arm(SCAN_POSE)
    room.track_solids("front")
    for post_y, expected_count in (0.0, 1), (5.0, 0):
        room.set_pose("cube", -5, 0)
        room.set_pose("post", 0.6, post_y)
        room.hold_arm(SCAN_POSE)
        room.track_solids("front", image_count=10)
        assert len(room.tracker.get_confirmed(PixelClass.OBJECT)) == expected_count


def test_a_shape_above_the_floor_is_no_object(room):
    room.set_pose("cube", 0.3, 0.0)
    room.data.joint("cube").qpos[2] = 0.11
    room.hold_arm(np.array([0, 0, -0.1, 1.58, 0]))
    room.track_solids("wrist")
    assert not room.tracker.tracks


@pytest.mark.parametrize(
    ("openings", "target", "is_stalled"),
    [
        ([0.22] * 4, 0.12, True),
        ([0.26, 0.245, 0.23, 0.215], 0.12, False),  # The jaws are closing.
        ([0.01] * 4, 0.0, False),  # They have closed on nothing.
        ([0.22] * 4, 0.22, False),  # They are at their target.
        ([0.6] * 4, 0.4, False),  # They hold something far wider.
    ],
)
def test_jaws_stall_only_at_the_objects_width(openings, target, is_stalled):
    jaws = JawMonitor(object_size=0.035)
    for index, opening in enumerate(openings):
        jaws.add_reading(index / 30, opening, target)
    assert jaws.is_stalled == is_stalled


def test_the_search_looks_behind_what_hid_the_floor():
    search_map, discs = SearchMap(), np.array([[0.45, 0.0, 0.15]])
    search_map.add_scan(np.zeros(2), discs)
    x, y = search_map.choose_viewpoint(np.zeros(2), discs)
    assert x > 0.3
    assert np.hypot(x - 0.45, y) > 0.45


def test_a_camera_model_checks_its_fields():
    for fields, message in [
        (((0, 0), (1, 0, 0, 0), 60), "position"),
        (((0, 0, 0), (1, 1, 0, 0), 60), "quaternion"),
        (((0, 0, 0), (1, 0, 0, 0), 1.2), "fovy"),
    ]:
        with pytest.raises(InputError, match=message):
            CameraModel(*fields)
