import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from mjx_mm import Detector, InputError
from mjx_mm.perception.colors import get_color_distance
from mjx_mm.perception.detector_format import SHIPPED_DETECTOR, VERSION_KEY, PixelClass
from mjx_mm.policies import SHIPPED_POLICY
from tests.conftest import python
from training.detector.batches import sample_batch
from training.detector.dataset import render_chunk
from training.detector.validation import validate_detector


@pytest.fixture(scope="module")
def detector():
    return Detector()


@pytest.fixture(scope="module")
def unseen_images():
    return render_chunk((2**30, 90))


@pytest.fixture(scope="module")
def camera_frames():
    if not (directory := os.environ.get("MJX_MM_TEST_CAMERA_FRAMES")):
        pytest.skip("set MJX_MM_TEST_CAMERA_FRAMES to the directory of real images with a labels.json")
    cases = json.loads(Path(directory, "labels.json").read_bytes())
    return [(Image.open(Path(directory, case["file"])), case["color"], case["center"]) for case in cases]


def test_the_shipped_detector_is_small():
    assert SHIPPED_DETECTOR.stat().st_size < 2_000_000


def test_it_finds_objects_in_real_images(detector, camera_frames):
    distances = []
    for image, color, center in camera_frames:
        detections = detector.detect_objects(np.asarray(image), color=color)
        distances.append(np.linalg.norm(np.subtract(detections[0].center, center)) if detections else np.inf)
    assert np.sum(np.array(distances) <= 20) >= len(distances) - 1, distances


def test_it_segments_images_that_it_was_not_trained_on(detector, unseen_images):
    scores, _ = validate_detector(detector, unseen_images)
    assert min(scores["object"], scores["bin"]) > 0.65, scores
    assert min(scores.values()) > 0.45, scores


def draw_cube(size, center, color):
    """A shaded cube on a grey floor. `center` is a fraction of `size`."""
    columns, rows = (np.indices(size).T - np.multiply(center, size)).T / (0.06 * min(size))
    image = np.full((*size, 3), 170.0)
    is_cube = (abs(columns) < 0.87) & (abs(rows) + 0.577 * abs(columns) < 1)
    shades = np.where(rows < -0.577 * abs(columns), 1.0, np.where(columns < 0, 0.8, 0.6))
    image[is_cube] = shades[is_cube, None] * color
    return image.swapaxes(0, 1).astype(np.uint8)


@pytest.mark.parametrize("size", [(96, 64), (640, 480), (480, 640), (1921, 1079)])
def test_a_detection_is_in_the_images_own_pixels(detector, size):
    image = draw_cube(size, (0.3, 0.6), (220, 40, 40))
    best = detector.detect_objects(image, color=(220, 40, 40))[0]
    np.testing.assert_allclose(np.divide(best.center, size), (0.3, 0.6), atol=0.02)
    assert best.box[0] < best.center[0] < best.box[2]
    assert best.box[1] < best.center[1] < best.box[3]
    assert detector.detect_objects(image, color=(40, 60, 220)) == []


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 4000, 3), (240, 320, 3)])
def test_a_plain_image_has_no_object_of_another_color(detector, shape):
    assert detector.detect_objects(np.full(shape, 128, np.uint8), color=(255, 0, 0)) == []


@pytest.mark.parametrize(
    ("image", "color", "message"),
    [
        (np.zeros((8, 8, 3)), (255, 0, 0), "uint8 RGB array .* got float64"),
        (np.zeros((3, 8, 8), np.uint8), (255, 0, 0), r"shape \(3, 8, 8\)"),
        (np.zeros((0, 8, 3), np.uint8), (255, 0, 0), r"shape \(0, 8, 3\)"),
        ("frame.png", (255, 0, 0), "got str"),
        (np.zeros((8, 8, 3), np.uint8), "red", "each from 0 to 255"),
        (np.zeros((8, 8, 3), np.uint8), (300, 0, 0), "each from 0 to 255"),
        (np.zeros((8, 8, 3), np.uint8), (0.9, 0.1, 0.1), "seems to run from 0 to 1"),
    ],
)
def test_bad_input_is_refused(detector, image, color, message):
    with pytest.raises(InputError, match=message):
        detector.detect_objects(image, color=color)


def test_a_file_of_another_kind_or_version_is_refused(tmp_path):
    model = onnx.load(SHIPPED_DETECTOR)
    next(entry for entry in model.metadata_props if entry.key == VERSION_KEY).value = "2"
    onnx.save(model, tmp_path / "later.onnx")
    for path, message in (
        (SHIPPED_POLICY, "not a detector"),
        (tmp_path, "no detector"),
        (tmp_path / "later.onnx", "is 2"),
    ):
        with pytest.raises(InputError, match=message):
            Detector(path)


def test_a_batchs_labels_belong_to_its_pixels(unseen_images):
    """The pixels that are labelled as the objects have nearly the given color, and the others do not."""
    batch = sample_batch(unseen_images, 64, np.random.default_rng(0))
    cells = batch.images.reshape(64, 48, 2, 64, 2, 3).swapaxes(2, 3).reshape(64, -1, 4, 3)
    pixels = cells[np.arange(64)[:, None], batch.cell_indices] * batch.gains[:, None, None] / 255
    distances = get_color_distance(pixels, batch.colors[:, None, None, 0])
    is_object = batch.labels[:, :, PixelClass.OBJECT]
    assert np.median(distances[is_object]) < 0.4 * np.median(distances[~is_object])


def test_the_command_trains_a_detector_and_keeps_other_files(tmp_path):
    arguments = ["-m", "training.vision", "--images", 60, "--steps", 200, "--out", tmp_path]
    done = python(*arguments)
    assert done.returncode == 0, done.stderr
    losses = [float(line.split("loss ")[1].split(",")[0]) for line in done.stdout.splitlines() if "loss" in line]
    assert losses[-1] < 0.7 * losses[0]
    assert json.loads((tmp_path / "report.json").read_bytes())["steps"] == int(Detector(tmp_path).metadata["steps"])
    (tmp_path / "notes.txt").write_text("mine")
    refused = python(*arguments)
    assert (refused.returncode, "notes.txt" in refused.stderr, refused.stdout) == (2, True, "")
