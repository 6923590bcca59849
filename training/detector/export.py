"""Write a detector's file, and check that it computes what JAX does."""

from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np

from mjx_mm.perception import detector_format as file_format
from mjx_mm.policies.sessions import open_session
from training.artifacts.export import ExportError, convert_to_onnx
from training.detector.learner import Parameters
from training.detector.network import DetectorNetwork

_TOLERANCE = 2e-3  # of a logit


def export_detector(parameters: Parameters, image: np.ndarray, metadata: Mapping[str, object], path: Path) -> None:
    """`image` is a uint8 one, on which ONNX Runtime must match JAX."""

    def apply_network(images: jax.Array, colors: jax.Array) -> jax.Array:
        return DetectorNetwork().apply(parameters, images, colors)

    inputs = {
        file_format.IMAGE_INPUT: (image[None] / 255).astype(np.float32),
        file_format.COLORS_INPUT: np.eye(2, 3, dtype=np.float32)[None],
    }
    model = convert_to_onnx(
        apply_network,
        [(1, f"{file_format.STRIDE}*rows", f"{file_format.STRIDE}*columns", 3), (1, 2, 3)],
        model_name="detector",
        input_names=list(inputs),
        output_names=[file_format.OUTPUT],
    )
    for key, value in {file_format.VERSION_KEY: file_format.FORMAT_VERSION, **metadata}.items():
        model.metadata_props.add(key=key, value=str(value))
    content = model.SerializeToString()

    with jax.default_matmul_precision("highest"):
        expected_logits = jax.jit(apply_network)(*inputs.values())
    [logits] = open_session(content, path, reuses_memory=False).run(None, inputs)
    error = np.abs(logits - expected_logits).max()
    if not error <= _TOLERANCE:
        raise ExportError(f"ONNX Runtime differs from JAX by {error:.2g}, over {_TOLERANCE:g}")
    path.write_bytes(content)
