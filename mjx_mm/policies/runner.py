"""Run a policy file. This needs only NumPy and ONNX Runtime."""

import codecs
import hashlib
import json
import os
import re
import time
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mjx_mm.policies.inputs import flatten_observation
from mjx_mm.policies.sessions import open_session, read_model
from mjx_mm.util.contract import ACTION_SEMANTICS, CONTRACT
from mjx_mm.util.errors import InputError
from mjx_mm.util.threads import cores, on_all_cores

FORMAT_VERSION = 1
POLICY_FILE = "policy.onnx"
INPUT, OUTPUT = "observation", "action"
BATCH_AXIS = "batch"  # the first dimension of both in a file that takes any number of rows; otherwise that is 1
JSON_FIELDS = ("format_version", "control_dt", "action_semantics", "evaluation", "rig")
TEXT_FIELDS = ("task_id", "robot_id", "stage", "weights_sha256", "scene_sha256", "robot_sha256")
_ROWS_FOR_A_THREAD = 8
_GRAPH_FIELD = 7  # of ONNX's ModelProto


def weights_sha256(model: bytes) -> str:
    """The hash of a valid ONNX file's graph: its weights and operations, without its metadata."""
    at = 0

    def varint() -> int:
        nonlocal at
        value = shift = 0
        while True:
            value, shift, at = value | (model[at] & 0x7F) << shift, shift + 7, at + 1
            if model[at - 1] < 0x80:
                return value

    digest = hashlib.sha256()
    while at < len(model):
        (field, kind), size = divmod(varint(), 8), varint()
        if kind == 2:  # bytes follow; ModelProto's other fields are integers
            digest.update(model[at : at + size] if field == _GRAPH_FIELD else b"")
            at += size
    return digest.hexdigest()


def _explain_change(robot_json: bytes, expected_sha256: str) -> str:
    """Name the cause of a hash mismatch, if Git or an editor converted the file's line endings or added a BOM."""
    for has_bom, content in (False, robot_json), (True, robot_json.removeprefix(codecs.BOM_UTF8)):
        for ending in b"\n", b"\r\n":
            if hashlib.sha256(re.sub(rb"\r\n?|\n", ending, content)).hexdigest() == expected_sha256:
                name = "LF" if ending == b"\n" else "CRLF"
                cause = "gained a byte order mark (BOM)" if has_bom else "had its line endings (CRLF or LF) converted"
                return f"robot.json has {cause} since training; save it with {name} line endings and no BOM"
    return "robot.json is not byte for byte the file that the policy was trained with"


class OnnxPolicy:
    """Call it with one observation, or with a row for each env.

    It refuses a file that does not fit the contract's task, or `task_id`. Give `robot_json` and `stage`
    to have those checked too. In a run's folder, `package/robot.json` is checked without asking.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        robot_json: str | os.PathLike[str] | bytes | None = None,
        stage: str | None = None,
        task_id: str | None = CONTRACT.id,
    ) -> None:
        self.path = Path(path) / POLICY_FILE if Path(path).is_dir() else Path(path)
        self._model = model = read_model(self.path, "policy")
        self._session = open_session(model, self.path, reuses_memory=False)
        self.metadata = self._read_metadata()
        self.require(weights_sha256=weights_sha256(model), task_id=task_id, stage=stage)
        self._is_batched = self._session.get_inputs()[0].shape[0] == BATCH_AXIS
        if self.metadata["task_id"] == CONTRACT.id:
            self.require(control_dt=CONTRACT.control_dt, action_semantics=ACTION_SEMANTICS)
            self.require_shapes(CONTRACT.observation.size, CONTRACT.action.size)
        if robot_json is None and (beside := self.path.parent / "package" / "robot.json").is_file():
            robot_json = beside
        if robot_json is not None:
            self.require_robot(robot_json if isinstance(robot_json, bytes) else Path(robot_json).read_bytes())
        self.observation_size: int = self._session.get_inputs()[0].shape[-1]

    @cached_property
    def _single_row_session(self) -> Any:
        """With fixed shapes, ONNX Runtime folds the graph's shape arithmetic and plans its memory."""
        return open_session(self._model, self.path, reuses_memory=True, fixed_dimensions={BATCH_AXIS: 1})

    def _read_metadata(self) -> dict[str, Any]:
        stored, metadata = self._session.get_modelmeta().custom_metadata_map, {}
        for field in (*JSON_FIELDS, *TEXT_FIELDS):
            try:
                metadata[field] = json.loads(stored[field]) if field in JSON_FIELDS else stored[field]
            except (KeyError, ValueError):
                raise InputError(f"{self.path}: {field} is missing from its metadata, or is damaged") from None
            if field == "format_version" and metadata[field] != FORMAT_VERSION:
                raise InputError(f"{self.path}: format_version is {stored[field]}, not {FORMAT_VERSION}")
        return metadata

    def require(self, **expected: Any) -> None:
        """Refuse the file unless each metadata field has the value given. None accepts any."""
        for field, value in expected.items():
            if value is not None and self.metadata[field] != value:
                raise InputError(f"{self.path}: {field} is {self.metadata[field]!r}, not {value!r}")

    def require_robot(self, robot_json: bytes) -> None:
        try:
            robot_id = json.loads(robot_json)["id"]
        except (ValueError, KeyError, TypeError):
            raise InputError("robot.json is not a robot descriptor with an id") from None
        self.require(robot_id=robot_id)
        if hashlib.sha256(robot_json).hexdigest() != (expected := self.metadata["robot_sha256"]):
            raise InputError(f"{self.path}: robot_sha256 does not match: {_explain_change(robot_json, expected)}")

    def require_shapes(self, observation_size: int, action_size: int) -> None:
        ports = (
            (INPUT, observation_size, self._session.get_inputs()),
            (OUTPUT, action_size, self._session.get_outputs()),
        )
        for name, size, found in ports:
            described = [(port.name, port.type, port.shape) for port in found]
            row_count = BATCH_AXIS if self._is_batched and self.metadata["task_id"] != CONTRACT.id else 1
            if described != [(name, "tensor(float)", [row_count, size])]:
                raise InputError(
                    f"{self.path}: the {name} shape must be float32 [{row_count}, {size}], not {described}"
                )

    def __call__(self, observation: Any) -> np.ndarray:
        obs = np.asarray(flatten_observation(observation), np.float32)
        if obs.ndim not in (1, 2) or obs.shape[-1] != self.observation_size:
            raise InputError(f"the observation must have {self.observation_size} values, not shape {obs.shape}")
        if not np.isfinite(obs).all():
            raise InputError("the observation has NaN or infinity")
        if self._is_batched:
            session = self._single_row_session if obs.ndim == 1 else self._session
            actions = session.run([OUTPUT], {INPUT: obs.reshape(-1, self.observation_size)})[0]
            return actions.reshape(*obs.shape[:-1], -1)
        rows = obs.reshape(-1, 1, self.observation_size)
        if (threads := min(cores(), len(rows) // _ROWS_FOR_A_THREAD)) > 1:
            return np.concatenate(on_all_cores(self._run, np.array_split(rows, threads)))
        return self._run(rows).reshape(*obs.shape[:-1], -1)

    def _run(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([self._session.run([OUTPUT], {INPUT: row})[0] for row in rows])

    def latency(self, calls: int = 1000) -> dict[str, float]:
        """Milliseconds for one observation, at the 50th, 95th and 99th percentile."""
        stamps = [time.perf_counter()]
        for obs in np.random.default_rng(0).uniform(-1, 1, (calls, self.observation_size)):
            self(obs)
            stamps.append(time.perf_counter())
        return {f"p{p}": float(np.percentile(np.diff(stamps)[1:], p) * 1000) for p in (50, 95, 99)}
