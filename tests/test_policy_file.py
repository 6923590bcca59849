import hashlib
import json
import os
import subprocess

import jax
import numpy as np
import onnx
import pytest

from mjx_mm import InputError, OnnxPolicy, make
from mjx_mm.evaluation import play
from mjx_mm.policies import SHIPPED_POLICY
from mjx_mm.policies.runner import weights_sha256
from mjx_mm.robots.robot import load_robot
from tests.conftest import ROOT, python
from training.algorithms.networks import Agent
from training.artifacts import export


def test_onnx_runtime_matches_jax_or_nothing_is_written(monkeypatch):
    env = make(num_envs=8, engine="cpu", auto_reset=False)
    seen = np.concatenate([state.obs for state, _, _ in play(env, OnnxPolicy(SHIPPED_POLICY), env.reset(0))])[::2]
    agent = Agent(92, 12, env.task.get_features())
    weights = agent.init(np.zeros(2, np.uint32))
    weights = weights._replace(
        params=weights.params.replace(policy=jax.tree.map(lambda x: 2 * x, weights.params.policy))
    )
    policy = export.PolicyFile(agent, weights, env.task, 2, b"", seen).policy
    probes = np.concatenate([seen, export.corner_cases(92)])
    assert len(seen) >= 1000
    assert policy(probes).std() > 0.01
    np.testing.assert_allclose(policy(probes), agent.act(weights, probes), atol=1e-5)
    monkeypatch.setattr(OnnxPolicy, "__call__", lambda self, obs: np.asarray(agent.act(weights, obs)) + 1e-4)
    with pytest.raises(export.ExportError):
        export.PolicyFile(agent, weights, env.task, 2, b"", seen)


def _set(model, key, value):
    next(entry for entry in model.metadata_props if entry.key == key).value = value


def _change_weights(model):
    largest = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    largest.raw_data = bytes(4) + largest.raw_data[4:]


def _change_shape(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    _set(model, "weights_sha256", weights_sha256(model.SerializeToString()))


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("weights_sha256", _change_weights),
        ("observation shape", _change_shape),
        ("task_id", lambda model: _set(model, "task_id", "mobile-manipulator-v1")),
        ("robot_id", lambda model: _set(model, "robot_id", "tiago")),
        ("robot_sha256", lambda model: _set(model, "robot_sha256", hashlib.sha256(b"").hexdigest())),
        ("control_dt", lambda model: _set(model, "control_dt", "0.01")),
        ("action_semantics", lambda model: _set(model, "action_semantics", '{"arm_speed": 1}')),
        ("stage", lambda model: _set(model, "stage", "reach")),
        ("format_version", lambda model: _set(model, "format_version", "2")),
    ],
)
def test_the_runner_names_what_it_refuses(tmp_path, field, change):
    change(model := onnx.load(SHIPPED_POLICY))
    onnx.save(model, tmp_path / "policy.onnx")
    with pytest.raises(InputError, match=field):
        OnnxPolicy(tmp_path, robot_json=load_robot().descriptor_bytes, stage="pick-place")


@pytest.mark.parametrize("kept", [0, 100_000, -10])
def test_a_truncated_file_is_refused(tmp_path, kept):
    (tmp_path / "policy.onnx").write_bytes(SHIPPED_POLICY.read_bytes()[:kept])
    with pytest.raises(InputError, match="truncated"):
        OnnxPolicy(tmp_path)


def test_the_runner_and_the_bridge_need_only_numpy_and_onnx_runtime():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["jax", "mujoco", "gymnasium", "onnx", "pydantic", "scipy", "chex"]))
import mjx_mm
bridge = mjx_mm.LeKiwiBridge({str(SHIPPED_POLICY)!r}, use_degrees=True)
from mjx_mm.lerobot.controller import POSITION_KEYS, VELOCITY_KEYS
pose = [0.5, 0, 0], [1, 0, 0, 0]
bridge.step(dict.fromkeys(POSITION_KEYS + VELOCITY_KEYS, 0), base=pose, cube=pose, goal=pose[0], measured_at=0, now=0)
print(bridge.status, *bridge.policy.latency(10))
"""
    assert python("-c", script).stdout == "running p50 p95 p99\n"


def test_the_file_runs_in_onnxruntime_web():
    if not (modules := os.environ.get("MJX_MM_TEST_NODE_MODULES")):
        pytest.skip("set MJX_MM_TEST_NODE_MODULES to a node_modules folder that has onnxruntime-web")
    obs = np.random.default_rng(0).uniform(-1, 1, 92).astype(np.float32)
    command = ["node", ROOT / "tests/run_policy.cjs", SHIPPED_POLICY, json.dumps(obs.tolist())]
    printed = subprocess.run(command, env=os.environ | {"NODE_PATH": modules}, capture_output=True, check=True).stdout
    np.testing.assert_allclose(json.loads(printed), OnnxPolicy(SHIPPED_POLICY)(obs), atol=1e-5)
