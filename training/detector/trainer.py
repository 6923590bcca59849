"""From rendered images to a detector's file."""

import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np

from mjx_mm.perception.detector import Detector
from mjx_mm.perception.detector_format import DETECTOR_FILE
from mjx_mm.util import files, outputs
from mjx_mm.util.processes import map_in_processes
from training.detector.dataset import LabelledImages, render_chunk
from training.detector.export import export_detector
from training.detector.learner import Learner
from training.detector.validation import validate_detector

REPORT_VERSION = 1
_CHUNK_SIZE = 1500  # images that share a set of textures
_MAX_CHUNK_COUNT = 1024
_VALIDATION_IMAGE_COUNT = 300
_PROGRESS_LINE_COUNT = 20


def _render_dataset(image_count: int, seed: int) -> LabelledImages:
    sizes = [min(_CHUNK_SIZE, image_count - start) for start in range(0, image_count, _CHUNK_SIZE)]
    chunks = map_in_processes(render_chunk, list(zip(itertools.count(_MAX_CHUNK_COUNT * seed + 1), sizes)))
    columns: list[np.ndarray] = []
    for start, chunk in zip(itertools.count(0, _CHUNK_SIZE), chunks):
        columns = columns or [np.empty((image_count, *column.shape[1:]), column.dtype) for column in chunk]
        for column, values in zip(columns, chunk, strict=True):
            column[start : start + len(values)] = values
        print(f"Rendered {start + len(chunk.images):,} of {image_count:,} images", flush=True)
    return LabelledImages(*columns)


def train_detector(directory: Path, image_count: int, step_count: int, seed: int, command: str) -> None:
    """Write the detector, its report and its picture into `directory`, also when Ctrl-C interrupts the training."""
    start_time = time.monotonic()
    learner = Learner(_render_dataset(image_count, seed), step_count, seed)
    report: dict[str, Any] = {"images": image_count, "seed": seed}
    try:
        while learner.step_count < step_count:
            loss = learner.run_steps(min(-(-step_count // _PROGRESS_LINE_COUNT), step_count - learner.step_count))
            elapsed = time.monotonic() - start_time
            print(f"Step {learner.step_count:,} of {step_count:,}: loss {loss:.4f}, {elapsed:.0f} s", flush=True)
    except KeyboardInterrupt:
        if learner.step_count:
            print(f"Saving the detector as it is after {learner.step_count:,} steps.", flush=True)
            _save_results(directory, learner, report, start_time, command)
        raise
    _save_results(directory, learner, report, start_time, command)


def _save_results(directory: Path, learner: Learner, report: dict[str, Any], start_time: float, command: str) -> None:
    report = report | {"steps": learner.step_count}
    validation_images = render_chunk((0, min(_VALIDATION_IMAGE_COUNT, report["images"])))
    with outputs.replace_directory(directory, command) as temporary_directory:
        path = temporary_directory / DETECTOR_FILE
        export_detector(learner.get_parameters(), validation_images.images[0], report, path)
        scores, picture = validate_detector(Detector(path), validation_images)
        picture.save(temporary_directory / "samples.png")
        seconds = round(time.monotonic() - start_time)
        report = {"version": REPORT_VERSION, **report, "seconds": seconds, "intersection_over_union": scores}
        (temporary_directory / "report.json").write_bytes(files.json_bytes(report))
    print("Intersection over union on unseen images: " + ", ".join(f"{name} {iou}" for name, iou in scores.items()))
    print(f"Wrote {directory / DETECTOR_FILE} after {seconds} s")
