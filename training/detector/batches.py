"""Draw training batches: augmented images, the colors to find in them, and the labels of a sample of their cells."""

from typing import NamedTuple

import numpy as np

from mjx_mm.perception.colors import SAME_COLOR_DISTANCE, get_color_distance
from mjx_mm.perception.detector_format import CELL_SIZE, TARGET_CLASSES, PixelClass
from training.detector.dataset import NO_CLASS, LabelledImages

_CELL_COUNT = 448  # that the loss covers in each image
_OTHER_COLOR_DISTANCE = 0.2  # Colors between `SAME_COLOR_DISTANCE` and this are not labelled.
_OTHER_SURFACE_SHARE = 0.25  # of the given colors that are those of any surface in the image
_RANDOM_COLOR_SHARE = 0.05


class Batch(NamedTuple):
    images: np.ndarray  # uint8, (images, height, width, 3)
    gains: np.ndarray  # (images, 3): exposure and white balance
    colors: np.ndarray  # (images, 2, 3)
    cell_indices: np.ndarray  # (images, cells)
    labels: np.ndarray  # (images, cells, `PixelClass`, pixels of a cell)
    is_known: np.ndarray  # for each label


def _augment_samples(samples: LabelledImages, rng: np.random.Generator) -> LabelledImages:
    """Mirror the batch, and permute its color channels."""
    channels = rng.permutation(3)
    step = rng.choice([-1, 1])
    return samples._replace(
        images=samples.images[:, :, ::step].take(channels, axis=-1),
        slots=samples.slots[:, :, ::step],
        colors=samples.colors[..., channels],
        seen_colors=samples.seen_colors[..., channels],
    )


def _sample_gains(samples: LabelledImages, rng: np.random.Generator) -> np.ndarray:
    """Imitate a camera's automatic exposure, and its imperfect white balance."""
    means = (samples.areas[..., None] * samples.seen_colors).sum(axis=1) / samples.areas.sum(axis=1, keepdims=True)
    exposures = (0.65 / (means.mean(axis=1) + 0.02)) ** rng.uniform(0, 1.1, len(means))
    return exposures[:, None] * np.exp(rng.normal(0, 0.2, (len(means), 1)) + rng.normal(0, 0.04, means.shape))


def _sample_cells(cell_slots: np.ndarray, samples: LabelledImages, rng: np.random.Generator) -> np.ndarray:
    """Prefer the cells around small surfaces. Both sides of an outline gain equally, so that it is not displaced."""
    is_foreground = samples.classes != NO_CLASS
    slot_weights = np.where(is_foreground, np.clip(90 / np.sqrt(samples.areas + 1), 1.5, 8), 1)
    weights = slot_weights[np.arange(len(cell_slots))[:, None, None], cell_slots[..., 0]]
    for axis in 1, 2:
        weights = np.maximum(weights, np.maximum(np.roll(weights, 1, axis), np.roll(weights, -1, axis)))
    totals = weights.reshape(len(weights), -1).cumsum(axis=1)
    quantiles = (np.arange(_CELL_COUNT) + rng.uniform(size=(len(weights), _CELL_COUNT))) / _CELL_COUNT
    return np.array([np.searchsorted(total, total[-1] * row) for total, row in zip(totals, quantiles, strict=True)])


def _sample_queries(
    samples: LabelledImages, gains: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return colors as a user gives them, and the true ones, each as (`TARGET_CLASSES`, images, 3)."""
    preferences = np.array([samples.classes == pixel_class for pixel_class in TARGET_CLASSES])
    preferences &= rng.uniform(size=(*preferences.shape[:-1], 1)) > _OTHER_SURFACE_SHARE
    scores = (samples.areas > 0) * (1 + preferences + rng.uniform(size=preferences.shape))
    chosen = np.arange(len(gains)), scores.argmax(axis=-1)
    true_colors, seen_colors = samples.colors[chosen], np.clip(samples.seen_colors[chosen] * gains, 0, 1)
    shape = (*true_colors.shape[:-1], 1)
    true_colors = np.where(samples.classes[chosen][..., None] == NO_CLASS, seen_colors, true_colors)
    is_random = rng.uniform(size=shape) < _RANDOM_COLOR_SHARE
    true_colors = np.where(is_random, rng.uniform(size=true_colors.shape), true_colors)

    # A color is named, or picked in this image or in another one.
    colors = np.where((rng.uniform(size=shape) < 0.3) & ~is_random, seen_colors, true_colors)
    colors = colors ** np.exp(rng.normal(0, 0.15, shape))
    colors = colors * np.exp(rng.normal(-0.05, 0.2, shape) + rng.normal(0, 0.04, colors.shape))
    return np.clip(colors, 0, 1), true_colors


def label_slots(samples: LabelledImages, target_colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels as (images, slots, `PixelClass`), and which of them are known."""
    labels = samples.classes[..., None] == np.arange(len(PixelClass))
    labels[..., PixelClass.FOREGROUND] = samples.classes != NO_CLASS
    is_known = np.ones_like(labels)
    for pixel_class, colors in zip(TARGET_CLASSES, target_colors, strict=True):
        distances = get_color_distance(colors[:, None], samples.colors)
        is_same = distances < SAME_COLOR_DISTANCE
        is_known[..., pixel_class] = ~labels[..., pixel_class] | is_same | (distances > _OTHER_COLOR_DISTANCE)
        labels[..., pixel_class] &= is_same
    return labels, is_known


def sample_batch(dataset: LabelledImages, image_count: int, rng: np.random.Generator) -> Batch:
    rows = rng.integers(len(dataset.images), size=image_count)
    samples = _augment_samples(LabelledImages(*(column[rows] for column in dataset)), rng)
    gains = _sample_gains(samples, rng)
    colors, true_colors = _sample_queries(samples, gains, rng)

    _, height, width = samples.slots.shape
    blocks = samples.slots.reshape(image_count, height // CELL_SIZE, CELL_SIZE, width // CELL_SIZE, CELL_SIZE)
    cell_slots = blocks.swapaxes(2, 3).reshape(image_count, height // CELL_SIZE, width // CELL_SIZE, -1)
    cell_indices = _sample_cells(cell_slots, samples, rng)
    image_indices = np.arange(image_count)[:, None]
    slots = cell_slots.reshape(image_count, -1, CELL_SIZE**2)[image_indices, cell_indices]
    labels, is_known = (
        values[image_indices[..., None], slots].swapaxes(-1, -2) for values in label_slots(samples, true_colors)
    )
    colors = colors.swapaxes(0, 1).astype(np.float32)
    return Batch(samples.images, gains.astype(np.float32), colors, cell_indices, labels, is_known)
