"""An OpenGL context with one model's meshes and textures, with or without a display."""

import importlib
import os
import sys
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mujoco

from mjx_mm.util.errors import InputError


def get_gl_context_class() -> Any:
    """MuJoCo's default needs a display, so where there is none and `MUJOCO_GL` is unset we ask for EGL."""
    headless = sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"} & set(os.environ)
    return importlib.import_module("mujoco.egl" if headless else "mujoco").GLContext


def _free_contexts(gl_context: Any, render_context: mujoco.MjrContext) -> None:
    """`MjrContext.free` deletes GL objects by id in whichever GL context is current, so that must be its own."""
    with gl_context.as_current():
        render_context.free()
    gl_context.free()


class OffscreenContext:
    """Its framebuffer has the size and the sample count that `model.vis` gives."""

    def __init__(self, model: mujoco.MjModel) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                self._gl_context = get_gl_context_class()(model.vis.global_.offwidth, model.vis.global_.offheight)
                with self._gl_context.as_current():
                    self._render_context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
                    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._render_context)
        except Exception as error:  # each GL loader fails in its own way
            raise InputError(
                f"rendering needs OpenGL ({type(error).__name__}): on Debian or Ubuntu, "
                "run `apt install libegl1 libgl1-mesa-dri` and leave MUJOCO_GL unset"
            ) from None
        self._render_context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR  # It is more precise.
        self._finalizer = weakref.finalize(self, _free_contexts, self._gl_context, self._render_context)
        self._finalizer.atexit = False  # The GL library may have been terminated by then.

    @contextmanager
    def as_current(self) -> Iterator[mujoco.MjrContext]:
        """Direct this thread's GL calls to the framebuffer, and yield MuJoCo's context for them.

        Another thread may use the context afterwards.
        """
        if not self._finalizer.alive:
            raise RuntimeError("the renderer is closed")
        with self._gl_context.as_current():
            yield self._render_context

    def close(self) -> None:
        self._finalizer()
