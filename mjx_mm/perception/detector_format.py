"""What a detector's file takes and returns. The trainer and `Detector` share this."""

from enum import IntEnum
from pathlib import Path

FORMAT_VERSION = 1
VERSION_KEY = "detector_format_version"  # in the file's metadata
DETECTOR_FILE = "detector.onnx"
SHIPPED_DETECTOR = Path(__file__).with_name(DETECTOR_FILE)  # `make detector` remakes it.
STRIDE = 16  # An image's height and width are multiples of it.
CELL_SIZE = 2  # pixels along each side of a cell of the output

IMAGE_INPUT = "image"  # float32 RGB in [0, 1], of shape (1, height, width, 3)
COLORS_INPUT = "colors"  # the same, of shape (1, 2, 3): the color of the objects, and that of the bin
OUTPUT = "logits"  # (1, height / 2, width / 2, 20). The last axis is (`PixelClass`, row in the cell, column).


class PixelClass(IntEnum):
    """Each has its own logit. The floor, walls and wide furniture belong to none."""

    OBJECT = 0  # of the given color, like the next
    BIN = 1
    OBSTACLE = 2  # a post or a leg
    ROBOT = 3
    FOREGROUND = 4  # any of these, of any color


TARGET_CLASSES = (PixelClass.OBJECT, PixelClass.BIN)
