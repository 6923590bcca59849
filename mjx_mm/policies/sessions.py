"""Open an ONNX file in ONNX Runtime, on one thread."""

from collections.abc import Mapping
from pathlib import Path

import onnxruntime

from mjx_mm.util.errors import InputError

_MAX_BYTES = 256 << 20


def read_model(path: Path, kind: str) -> bytes:
    """`kind` names what the file should be, in errors."""
    if not path.is_file():
        raise InputError(f"there is no {kind} file at {path}")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than the {_MAX_BYTES >> 20} MiB that a {kind} may be")
    return path.read_bytes()


def open_session(
    model: bytes, path: Path, *, reuses_memory: bool, fixed_dimensions: Mapping[str, int] | None = None
) -> onnxruntime.InferenceSession:
    """`reuses_memory` takes locks, which cost more than tiny tensors do when several threads share the session."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_mem_reuse = options.enable_cpu_mem_arena = reuses_memory
    for name, size in (fixed_dimensions or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise InputError(f"{path} is truncated or is not an ONNX file: {error}") from None
