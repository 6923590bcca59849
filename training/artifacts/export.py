"""Turn weights into a policy file, and check that it acts as JAX does."""

import hashlib
import json
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax2onnx  # Importing it invalidates JAX's traces, so that must precede training.
import numpy as np
from jax2onnx.plugins.plugin_system import import_all_plugins

from mjx_mm.env.task import Task
from mjx_mm.policies import runner
from mjx_mm.policies.runner import OnnxPolicy
from mjx_mm.runtime import compiled
from mjx_mm.util.contract import ACTION_SEMANTICS, CONTRACT
from training.algorithms.networks import Agent, Weights
from training.artifacts.run import replace_result

TOLERANCE = 1e-5
_OPSET, _IR_VERSION = 21, 10  # onnxruntime-web and a Raspberry Pi's wheels lag behind the newest


class ExportError(RuntimeError):
    pass


def convert_to_onnx(function: Callable[..., Any], input_shapes: list[tuple[int | str, ...]], **names: Any) -> Any:
    """Return an ONNX model. `names` are the `model_name`, `input_names` and `output_names` of `jax2onnx.to_onnx`."""
    logging.getLogger("jax2onnx").setLevel(logging.ERROR)
    jax.eval_shape(import_all_plugins)  # Otherwise the plugins initialise their example networks, for 6 s.
    model = jax2onnx.to_onnx(function, input_shapes, opset=_OPSET, **names)
    model.ir_version = _IR_VERSION
    return model


def corner_cases(size: int) -> np.ndarray:
    return np.array([np.zeros(size), np.ones(size), -np.ones(size), np.resize([1, -1], size)], np.float32)


class PolicyFile:
    """An exported policy. `observations` are real ones, on which ONNX Runtime must match JAX."""

    def __init__(
        self, agent: Agent, weights: Weights, task: Task, stage: int, scene: bytes, observations: np.ndarray
    ) -> None:
        weights = jax.device_get(weights)
        self._model = convert_to_onnx(
            lambda obs: agent.act(weights, obs),
            [(runner.BATCH_AXIS if task.has_batched_policy else 1, agent.observation_size)],
            model_name="policy",
            input_names=[runner.INPUT],
            output_names=[runner.OUTPUT],
        )
        robot = task.get_robot()
        rig = task.get_rig()
        has_contract_actions = rig and task.action_size == CONTRACT.action.size
        self._metadata = {
            "format_version": runner.FORMAT_VERSION,
            "task_id": task.id,
            "robot_id": robot.descriptor.id if robot else "",
            "control_dt": task.control_timestep,
            "action_semantics": ACTION_SEMANTICS if has_contract_actions else {"size": task.action_size},
            "stage": task.stages[stage],
            "rig": rig and rig.to_json(),
            "weights_sha256": runner.weights_sha256(self._model.SerializeToString()),
            "scene_sha256": hashlib.sha256(scene).hexdigest(),
            "robot_sha256": robot.sha256 if robot else "",
        }
        with tempfile.TemporaryDirectory() as scratch:
            self.write(Path(scratch, runner.POLICY_FILE), None)
            self.policy = OnnxPolicy(scratch, task_id=task.id)
        probes = np.concatenate([observations, corner_cases(agent.observation_size)])
        with jax.default_matmul_precision("highest"):
            self.error = float(np.abs(self.policy(probes) - compiled(agent.act)(weights, probes)).max())
        if not self.error <= TOLERANCE:
            raise ExportError(
                f"ONNX Runtime differs from JAX by {self.error:.2g}, over {TOLERANCE:g}, so no policy was written"
            )

    def write(self, path: Path, evaluation: dict[str, Any] | None) -> None:
        del self._model.metadata_props[:]
        for key, value in {**self._metadata, "evaluation": evaluation}.items():
            self._model.metadata_props.add(key=key, value=json.dumps(value) if key in runner.JSON_FIELDS else value)
        with replace_result(path) as temporary_path:
            temporary_path.write_bytes(self._model.SerializeToString())
