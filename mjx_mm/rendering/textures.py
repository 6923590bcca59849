"""Procedural textures for floors, walls and furniture. Each is square, and tiles without a seam."""

import colorsys

import numpy as np

TEXTURE_SIZE = 128
_ROWS, _COLUMNS = np.indices((TEXTURE_SIZE, TEXTURE_SIZE))


def sample_color(
    rng: np.random.Generator, saturation: tuple[float, float] = (0, 1), value: tuple[float, float] = (0.1, 1)
) -> np.ndarray:
    """Return RGB in [0, 1], of any hue."""
    return np.array(colorsys.hsv_to_rgb(rng.uniform(), rng.uniform(*saturation), rng.uniform(*value)))


def _make_noise(rng: np.random.Generator, exponent: float, stretch: float = 1.0) -> np.ndarray:
    """Return noise of standard deviation 1, whose amplitude falls with this power of the frequency."""
    frequencies = np.fft.fftfreq(TEXTURE_SIZE, 1 / TEXTURE_SIZE)
    amplitudes = np.maximum(np.hypot(stretch * frequencies[:, None], frequencies), 1) ** -exponent
    noise = np.fft.ifft2(amplitudes * np.fft.fft2(rng.normal(size=amplitudes.shape))).real
    return (noise - noise.mean()) / noise.std()


def _make_carpet(rng: np.random.Generator) -> np.ndarray:
    return 0.5 + 0.2 * _make_noise(rng, rng.uniform(0, 2))


def _make_planks(rng: np.random.Generator) -> np.ndarray:
    width = rng.choice([8, 16, 32])
    shades = rng.uniform(0.3, 0.8, TEXTURE_SIZE // width)[_COLUMNS // width]
    return (shades + 0.12 * _make_noise(rng, 1.0, stretch=10)) * (_COLUMNS % width > 0)


def _make_tiles(rng: np.random.Generator) -> np.ndarray:
    width = rng.choice([16, 32, 64])
    is_tile = np.minimum(_ROWS % width, _COLUMNS % width) >= rng.integers(1, 4)
    return is_tile * rng.uniform(0.7, 1, (8, 8))[_ROWS // width, _COLUMNS // width]


def _make_checks(rng: np.random.Generator) -> np.ndarray:
    width = rng.choice([8, 16, 32, 64])
    return (_ROWS // width + _COLUMNS // width) % 2


def _make_stripes(rng: np.random.Generator) -> np.ndarray:
    return np.repeat(rng.uniform(size=TEXTURE_SIZE // 4), 4)[(_COLUMNS + rng.integers(2) * _ROWS) % TEXTURE_SIZE]


def _make_speckles(rng: np.random.Generator) -> np.ndarray:
    return 1.0 * (_make_noise(rng, rng.uniform(0.5, 2)) > rng.uniform(0, 2))


def _make_panels(rng: np.random.Generator) -> np.ndarray:
    weights = np.zeros((TEXTURE_SIZE, TEXTURE_SIZE))
    for top, left, height, width in rng.integers(4, [110, 110, 60, 60], (14, 4)):
        weights[top : top + height, left : left + width] = rng.uniform()
    return weights


_PATTERNS = (_make_carpet, _make_planks, _make_tiles, _make_checks, _make_stripes, _make_speckles, _make_panels)


def make_texture(rng: np.random.Generator) -> np.ndarray:
    """Return uint8 RGB: a pattern in two colors that are mostly muted, with fine noise."""
    weights = np.clip(_PATTERNS[rng.integers(len(_PATTERNS))](rng), 0, 1)[..., None]
    first = sample_color(rng, (0, 0.6), (0.45, 1))
    second = first + rng.uniform(0.15, 1) * (sample_color(rng, (0, 0.7)) - first)
    colors = second + weights * (first - second) + rng.uniform(0.005, 0.03) * _make_noise(rng, 0.5)[..., None]
    return (255 * np.clip(colors, 0, 1)).astype(np.uint8)
