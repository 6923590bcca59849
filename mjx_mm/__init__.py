"""A JAX simulator and trainer for mobile manipulators. Names load on first use, so importing is quick."""

import importlib
from typing import Any

from mjx_mm.util.registration import GYMNASIUM_IDS as GYMNASIUM_IDS
from mjx_mm.util.registration import register_with_gymnasium

_HOMES = {
    "Appearance": "rendering.appearance",
    "CONTRACT": "util.contract",
    "CameraModel": "perception.cameras",
    "Detector": "perception.detector",
    "Env": "env.batched",
    "InputError": "util.errors",
    "LeKiwiBridge": "lerobot.bridge",
    "ManipulationTask": "tasks.manipulation.task",
    "SceneConfig": "scene.config",
    "MobileTask": "tasks.pick_place.task",
    "Moment": "env.task",
    "OnnxPolicy": "policies.runner",
    "Outcome": "env.task",
    "Randomisation": "scene.randomisation",
    "Room": "tasks.tidy.room",
    "SafetyStop": "kernel.rules",
    "SolverConfig": "mjcf.solver",
    "State": "env.state",
    "Task": "env.task",
    "Tidy": "tasks.tidy.task",
    "VisionController": "lerobot.vision_controller",
    "make": "tasks.factory",
    "make_brax_env": "adapters.brax",
    "make_dm_env": "adapters.dm",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mjx_mm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mjx_mm.{_HOMES[name]}"), name)


register_with_gymnasium()
