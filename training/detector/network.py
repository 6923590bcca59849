"""A small U-Net that classifies each pixel, given the colors of the objects and of the bin."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen

from mjx_mm.perception.detector_format import CELL_SIZE, PixelClass

_WIDTHS = (16, 24, 40, 64)  # channels at strides of 2, 4, 8 and 16 pixels
_DEPTHS = (1, 1, 3)  # residual layers of the encoder, from a stride of 4
_LOGIT_OFFSET = -2.0  # Most labels are 0.
_SIMILARITY_SCALE = 0.3  # the distance between two encoded colors at which their similarity is one half
_BRIGHTNESS_WEIGHT = 0.04  # of a squared difference, against that of chromaticity
_EDGE_SCALE = 0.08


def _encode_color(rgb: jax.Array) -> list[jax.Array]:
    """Return two axes of chromaticity and the logarithm of the brightness, each of order 1. Axis 1 is the channel."""
    red, green, blue = jnp.split(rgb + 0.04, 3, axis=1)
    total = red + green + blue
    return [2.5 * (red - blue) / total, (4.4 * green) / total - 1.45, jnp.log(total)]


def _make_gradient_kernel() -> np.ndarray:
    """Return the central differences of each encoded channel along both axes, as (6, 3, 3, 3)."""
    difference = np.outer([0, 1, 0], [-1, 0, 1])
    weights = np.diag([1, 1, 0.55])[..., None, None]
    return np.concatenate([weights * difference, weights * difference.T]).astype(np.float32)


def _encode_pixels(images: jax.Array, colors: jax.Array) -> jax.Array:
    """Return 8 channels: the color, the strength of edges, and two comparisons with each of `colors`.

    A network learns these only slowly.
    """
    planes = _encode_color(images.transpose(0, 3, 1, 2))
    comparisons = []
    for index in range(colors.shape[1]):
        queries = _encode_color(colors[:, index, :, None, None])
        first, second, brightness = (plane - query for plane, query in zip(planes, queries, strict=True))
        squared_distance = first * first + second * second + _BRIGHTNESS_WEIGHT * brightness * brightness
        comparisons += [2 / (1 + squared_distance / _SIMILARITY_SCALE**2), jnp.sqrt(squared_distance + 1e-6) - 1]
    encoded = jnp.concatenate(planes, axis=1)
    gradients = jax.lax.conv(encoded, _make_gradient_kernel(), (1, 1), "SAME")
    edges = 0.5 * jnp.log(1 + (gradients * gradients).sum(axis=1, keepdims=True) / _EDGE_SCALE**2) - 0.5
    return jnp.concatenate([encoded, edges, *comparisons], axis=1).transpose(0, 2, 3, 1)


def _apply_residual_layer(features: jax.Array) -> jax.Array:
    return linen.relu(features + linen.Conv(features.shape[-1], (3, 3), padding=1)(features))


def _upsample_features(features: jax.Array) -> jax.Array:
    batch_size, height, width, channels = features.shape
    shape = (batch_size, height, 2, width, 2, channels)
    return jnp.broadcast_to(features[:, :, None, :, None], shape).reshape(batch_size, 2 * height, 2 * width, channels)


class DetectorNetwork(linen.Module):
    """It takes and returns what `detector_format` describes, for any number of images."""

    @linen.compact
    def __call__(self, images: jax.Array, colors: jax.Array, cell_indices: jax.Array | None = None) -> jax.Array:
        """With `cell_indices`, a row of flat indices for each image, return the logits of only those cells."""
        cell = (CELL_SIZE, CELL_SIZE)
        features = linen.relu(linen.Conv(_WIDTHS[0], cell, CELL_SIZE, padding=0)(_encode_pixels(images, colors)))
        skips = []
        for width, depth in zip(_WIDTHS[1:], _DEPTHS, strict=True):
            skips.append(features)
            features = linen.relu(linen.Conv(width, (2, 2), strides=2, padding=0)(features))
            for _ in range(depth):
                features = _apply_residual_layer(features)
        for skip in reversed(skips):
            features = linen.Conv(skip.shape[-1], (1, 1), padding=0)(features)
            features = _apply_residual_layer(linen.relu(skip + _upsample_features(features)))
        if cell_indices is not None:
            cells = features.reshape(len(features), -1, features.shape[-1])
            features = jax.vmap(lambda rows, indices: rows[indices])(cells, cell_indices)
        return linen.Dense(CELL_SIZE**2 * len(PixelClass))(features) + _LOGIT_OFFSET
