"""Measure a detector's file on rendered images that it has not been trained on."""

import numpy as np
from PIL import Image

from mjx_mm.perception.detector import Detector
from mjx_mm.perception.detector_format import TARGET_CLASSES, PixelClass
from training.detector.batches import label_slots
from training.detector.dataset import LabelledImages

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 3, 8
_PALETTE = np.array([[255, 60, 60], [60, 220, 60], [70, 110, 255], [130, 130, 130]])  # by `PixelClass`


def validate_detector(detector: Detector, dataset: LabelledImages) -> tuple[dict[str, float], Image.Image]:
    """Return each class's intersection over union, and a picture of some images above their predicted classes."""
    target_slots = [((dataset.classes == each) * dataset.areas).argmax(axis=1) for each in TARGET_CLASSES]
    colors = dataset.colors[np.arange(len(dataset.images)), target_slots]
    labels, is_known = label_slots(dataset, colors)
    intersections, unions = np.zeros((2, len(PixelClass)))
    tiles = []
    for index, (image, slots) in enumerate(zip(dataset.images, dataset.slots, strict=True)):
        predicted = np.moveaxis(detector.segment_image(image, 255 * colors[:, index], slots.size), 0, -1) > 0
        intersections += (predicted & labels[index, slots]).sum(axis=(0, 1))
        unions += ((predicted | labels[index, slots]) & is_known[index, slots]).sum(axis=(0, 1))
        tiles.append(np.vstack([image, np.minimum(predicted[..., : len(_PALETTE)] @ _PALETTE, 255)]))
    tiles = np.resize(tiles, (_SAMPLE_ROWS, _SAMPLE_COLUMNS, *tiles[0].shape))
    picture = Image.fromarray(np.vstack([np.hstack(row) for row in tiles]).astype(np.uint8))
    scores = np.round(intersections / np.maximum(unions, 1), 3).tolist()
    return {each.name.lower(): scores[each] for each in PixelClass}, picture
