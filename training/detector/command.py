"""The detector's training command, and its flags."""

from dataclasses import dataclass
from pathlib import Path

from mjx_mm.util import outputs
from mjx_mm.util.shell import parse, reporting_errors, require_range

PROGRAM = "python -m training.vision"


@dataclass(frozen=True, kw_only=True)
class DetectorConfig:
    """Render labelled images, train the detector on them, and export it as ONNX."""

    out: Path = Path("runs/detector")
    """The directory for detector.onnx, report.json and samples.png."""
    images: int = 24_000
    """How many to render. Each takes 50 kB of memory."""
    steps: int = 12_000
    """Gradient steps."""
    seed: int = 0
    """Of the images and of the training."""


def run_command(arguments: list[str] | None) -> None:
    with reporting_errors():
        config = parse(DetectorConfig, PROGRAM, arguments)
        require_range("--images", config.images, 1, 200_000)
        require_range("--steps", config.steps, 1, 10_000_000)
        require_range("--seed", config.seed, 0, 2**20)
        outputs.require_replaceable(config.out, PROGRAM, is_directory=True)
        from training.detector.trainer import train_detector

        train_detector(config.out, config.images, config.steps, config.seed, PROGRAM)
