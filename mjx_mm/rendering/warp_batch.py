"""The images of a batch of envs, from MJX-Warp's batch renderer."""

import threading
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjx_mm.engines.cpu import call_on_host
from mjx_mm.engines.mjx import mjx
from mjx_mm.engines.sim import Sim
from mjx_mm.kernel.arrays import Array
from mjx_mm.mjcf.parts import NO_CONTACT, Geom
from mjx_mm.rendering.config import DEPTH, RGB, SEGMENTATION, CameraConfig
from mjx_mm.rendering.episode_scene import EpisodeScene
from mjx_mm.rendering.renderer import NO_GEOM, get_far_distance
from mjx_mm.util.errors import InputError

_PROP_TYPES = (Geom.mjGEOM_SPHERE, Geom.mjGEOM_CYLINDER, Geom.mjGEOM_ELLIPSOID)  # besides the box
# What differs between envs, by its path in `mjx.Model` and in `mjx.Data`.
_MODEL_FIELDS = (
    *("geom_size", "geom_rgba", "geom_matid", "cam_fovy"),
    *("light_diffuse", "light_ambient", "light_specular", "light_castshadow"),
)
_DATA_FIELDS = ("geom_xpos", "_impl.geom_xquat", "cam_xpos", "cam_xmat", "_impl.light_xpos", "_impl.light_xdir")


def _compile_render_model(scene: EpisodeScene) -> tuple[mujoco.MjModel, np.ndarray]:
    """Warp has one geom type for all envs, so each prop gets a geom of each type that it can have.

    Returns:
        The model, and for each of its geoms the id of the scene's geom that it shows.
    """
    spec = scene.spec.copy()
    source_ids = list(range(scene.model.ngeom))
    body = spec.worldbody.add_body()
    for geom_type in _PROP_TYPES:
        for geom_id in scene.prop_geoms:
            body.add_geom(type=geom_type, size=[0.01] * 3, **NO_CONTACT)
            source_ids.append(geom_id)
    model = spec.compile()
    model.geom_group[:] = scene.model.geom_group[source_ids]
    return model, np.array(source_ids)


class WarpBatchRenderer:
    """MuJoCo poses each env on the host, and Warp traces the rays of all envs on the device."""

    def __init__(self, scene: EpisodeScene, config: CameraConfig) -> None:
        self._scene = scene
        self._config = config
        self._model, self._source_ids = _compile_render_model(scene)
        self._camera_ids = [self._model.camera(name).id for name in config.cameras]
        try:
            self._mjx_model = mjx.put_model(self._model, impl="warp")
        except NotImplementedError as error:
            raise InputError(f"warp cannot render this scene, so use the mjx or cpu engine: {error}") from None
        self._field_layouts = jax.eval_shape(lambda fields: fields, self._read_fields())
        self._contexts: dict[int, Any] = {}  # by env count
        self._lock = threading.Lock()  # JAX may run callbacks on several threads.
        self._trace_rays = jax.jit(jax.custom_batching.sequential_vmap(self._render_fields))

    def render_images(self, sim: Sim, keys: Array, mask: Array) -> dict[str, Array]:
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((len(keys), *x.shape), x.dtype), self._field_layouts)
        return self._trace_rays(call_on_host(self._collect_fields, shapes, sim, keys, mask))

    def _read_fields(self) -> dict[str, np.ndarray]:
        """Return the values of the env that the scene shows."""
        model, data = self._scene.model, self._scene.data
        fields = {path: getattr(model, path) for path in _MODEL_FIELDS}
        fields |= {path: getattr(data, path.removeprefix("_impl.")) for path in _DATA_FIELDS}
        fields = {path: values[self._source_ids] if "geom_" in path else values for path, values in fields.items()}
        fields["geom_rgba"][:, 3] *= model.geom_type[self._source_ids] == self._model.geom_type
        fields["cam_xmat"] = data.cam_xmat.reshape(-1, 3, 3)
        fields["light_castshadow"] = np.logical_and(model.light_castshadow, self._scene.has_shadows)
        return fields

    def _collect_fields(self, sim: Sim, keys: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
        """An env outside `mask` gets the values of one inside it, since Warp renders every env."""
        batch = {path: np.zeros((len(keys), *x.shape), x.dtype) for path, x in self._field_layouts.items()}
        with self._lock:
            for index in self._scene.iterate_envs(sim, keys, mask):
                for path, values in self._read_fields().items():
                    batch[path][index] = values
        for values in batch.values():
            values[~mask] = values[mask.argmax()]
        return batch

    def _get_context(self, env_count: int) -> Any:
        """Compiled programs refer to a context by its key, so it lives as long as this renderer."""
        config = self._config
        if env_count not in self._contexts:
            self._contexts[env_count] = mjx.create_render_context(
                self._model,
                nworld=env_count,
                cam_res=config.image_size,
                cam_active=self._camera_ids,
                render_rgb=True,
                render_depth=True,
                render_seg=True,
                render_skybox=True,
                use_shadows=bool(config.appearance and config.appearance.shadow_share),
                use_precomputed_rays=False,  # Each env has its own field of view.
            )
        return self._contexts[env_count].pytree()

    def _render_fields(self, fields: dict[str, Array]) -> dict[str, Array]:
        env_count = len(fields["cam_fovy"])
        with jax.ensure_compile_time_eval():
            context = self._get_context(env_count)
            blank = mjx.make_data(self._model, impl="warp", naconmax=1, njmax=1)

        def render_env(fields: dict[str, Array]) -> tuple[Array, Array, Array]:
            model = self._mjx_model.tree_replace({path: fields[path] for path in _MODEL_FIELDS})
            data = blank.tree_replace({path: fields[path] for path in _DATA_FIELDS})
            return mjx.render_with_segmentation(model, mjx.refit_bvh(model, data, context), context)[:3]

        buffers = jax.vmap(render_env)(fields)
        by_camera = {
            camera: self._unpack_images(context, index, *buffers) for index, camera in enumerate(self._config.cameras)
        }
        return {key: by_camera[layout.camera][layout.kind] for key, layout in self._config.get_layouts().items()}

    def _unpack_images(self, context: Any, index: int, rgb: Array, depth: Array, ids: Array) -> dict[str, Array]:
        """Return the images of the camera at `index` by kind, with the conventions of `Renderer`."""
        far = get_far_distance(self._model)
        geom_ids = mjx.get_segmentation(context, index, ids)
        is_hit = geom_ids >= 0
        return {
            RGB: jnp.round(255 * mjx.get_rgb(context, index, rgb)).astype(jnp.uint8),
            DEPTH: far * jnp.where(is_hit, mjx.get_depth(context, index, depth, far)[..., 0], 1),
            SEGMENTATION: jnp.where(is_hit, jnp.asarray(self._source_ids, jnp.int32)[geom_ids], NO_GEOM),
        }

    def close(self) -> None:
        """Warp's buffers are freed with this object, since a compiled program may still use them."""
