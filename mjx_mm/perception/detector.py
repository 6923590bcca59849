"""Find objects and bins of a given color in an image. This needs only NumPy and ONNX Runtime."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mjx_mm.perception import detector_format as file_format
from mjx_mm.perception.colors import Color, check_color
from mjx_mm.perception.detector_format import CELL_SIZE, STRIDE, PixelClass
from mjx_mm.perception.regions import find_regions
from mjx_mm.policies.sessions import open_session, read_model
from mjx_mm.util.errors import InputError

_PIXEL_COUNTS = (12_288, 49_152)  # `detect_objects` uses an image at the training's scale, and at twice that
_MAX_SIDE = 1024  # pixels of the network's input
_MIN_LOGIT = -0.5  # of a detection's pixels
_MIN_AREA = 6  # pixels of the network's input, like the next
_HALF_SCORE_AREA = 12  # A detection of this area has half the score of its pixels.


class Detection(NamedTuple):
    """Positions are in the image's pixels, from its top left corner."""

    center: tuple[float, float]  # x and y of the centroid
    box: tuple[float, float, float, float]  # left, top, right and bottom
    score: float  # from 0 to 1


def check_image(name: str, image: Any) -> np.ndarray:
    """Return `image` if it is a uint8 RGB array, and otherwise raise an `InputError`."""
    if not isinstance(image, np.ndarray):
        found = type(image).__name__
    elif image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        found = f"{image.dtype} of shape {image.shape}"
    else:
        return image
    raise InputError(f"{name} must be a uint8 RGB array of shape (height, width, 3), got {found}")


def _get_sample_indices(length: int, count: int) -> np.ndarray:
    """Return `count` evenly spread indices into an axis."""
    return ((np.arange(count) + 0.5) * (length / count)).astype(int)


def _scale_image(image: np.ndarray, pixel_count: int) -> np.ndarray:
    """Return float32 RGB in [0, 1] with about `pixel_count` pixels, each the mean of four samples."""
    factor = math.sqrt(pixel_count / (image.shape[0] * image.shape[1]))
    for axis in 0, 1:
        length = image.shape[axis]
        scaled_length = min(max(round(factor * length / STRIDE), 1) * STRIDE, _MAX_SIDE)
        indices = _get_sample_indices(length, 2 * scaled_length)
        image = np.add(image.take(indices[::2], axis), image.take(indices[1::2], axis), dtype=np.uint16)
    return image * np.float32(1 / (4 * 255))


def _unfold_cells(logits: np.ndarray) -> np.ndarray:
    """From the file's layout to (class, height, width)."""
    _, height, width, _ = logits.shape
    cells = logits.reshape(height, width, len(PixelClass), CELL_SIZE, CELL_SIZE)
    pixels = np.empty((len(PixelClass), CELL_SIZE * height, CELL_SIZE * width), np.float32)
    for row, column in np.ndindex(CELL_SIZE, CELL_SIZE):
        pixels[:, row::CELL_SIZE, column::CELL_SIZE] = np.moveaxis(cells[..., row, column], -1, 0)
    return pixels


class Detector:
    """A network that finds small objects and bins by their color, and ignores the robot and furniture.

    Args:
        path: A file that `python -m training.vision` wrote, or its directory. By default, the one in the package.

    Raises:
        InputError: The file is not a detector.
    """

    def __init__(self, path: str | os.PathLike[str] = file_format.SHIPPED_DETECTOR) -> None:
        self.path = Path(path) / file_format.DETECTOR_FILE if Path(path).is_dir() else Path(path)
        self._session = open_session(read_model(self.path, "detector"), self.path, reuses_memory=True)
        self.metadata = self._session.get_modelmeta().custom_metadata_map
        if (version := self.metadata.get(file_format.VERSION_KEY)) is None:
            raise InputError(f"{self.path} is not a detector: its metadata has no {file_format.VERSION_KEY}")
        if version != str(file_format.FORMAT_VERSION):
            raise InputError(f"{self.path}: {file_format.VERSION_KEY} is {version}, not {file_format.FORMAT_VERSION}")

    def segment_image(self, image: np.ndarray, colors: np.ndarray, pixel_count: int) -> np.ndarray:
        """Return logits of shape (`PixelClass`, height, width), for the image scaled to about `pixel_count` pixels.

        `image` is uint8 RGB. `colors` has a row for the objects and one for the bin, from 0 to 255.
        """
        inputs = {
            file_format.IMAGE_INPUT: _scale_image(image, pixel_count)[None],
            file_format.COLORS_INPUT: (colors[None] / 255).astype(np.float32),
        }
        return _unfold_cells(self._session.run([file_format.OUTPUT], inputs)[0])

    def detect_objects(self, image: np.ndarray, color: Color) -> list[Detection]:
        """Return the objects of a color, the best first. Objects of that color that touch in the image are one.

        Args:
            image: uint8 RGB of shape (height, width, 3), of any size.
            color: Red, green and blue, from 0 to 255.

        Raises:
            InputError: `image` or `color` has another type, shape or range.
        """
        return self._detect_class(image, color, PixelClass.OBJECT)

    def detect_bins(self, image: np.ndarray, color: Color) -> list[Detection]:
        """Like `detect_objects`, for open containers."""
        return self._detect_class(image, color, PixelClass.BIN)

    def _detect_class(self, image: np.ndarray, color: Color, pixel_class: PixelClass) -> list[Detection]:
        colors = np.tile(check_color("color", color), (2, 1))
        check_image("image", image)
        coarse, fine = (self.segment_image(image, colors, count)[pixel_class] for count in _PIXEL_COUNTS)
        indices = (_get_sample_indices(*lengths) for lengths in zip(coarse.shape, fine.shape, strict=True))
        logits = np.maximum(coarse[np.ix_(*indices)], fine)
        scale = np.divide(image.shape[1::-1], logits.shape[::-1])
        detections = []
        for region in find_regions(logits > _MIN_LOGIT, _MIN_AREA):
            probability = np.mean(1 / (1 + np.exp(-logits[region])))
            score = float(probability * region.area / (region.area + _HALF_SCORE_AREA))
            x, y = (scale * region.centre).tolist()
            left, top = (scale * [region.columns.min(), region.rows.min()]).tolist()
            right, bottom = (scale * [region.columns.max() + 1, region.rows.max() + 1]).tolist()
            detections.append(Detection((x, y), (left, top, right, bottom), score))
        return sorted(detections, key=lambda detection: -detection.score)
