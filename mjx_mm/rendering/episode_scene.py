"""The scene that an env's cameras see: its own geometry, its episode's appearance, and no markers."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

import mujoco
import numpy as np

from mjx_mm.engines.sim import Sim, Varied
from mjx_mm.rendering.appearance import Appearance, AppearanceSample, AppearanceSampler, extend_spec
from mjx_mm.rendering.renderer import HIDDEN_GROUP, NO_GEOM
from mjx_mm.rendering.visual_state import VisualState

_MAX_COORDINATE = 1e6  # A diverged state is drawn with its coordinates clipped to this.


class EpisodeScene:
    """Holds one `model` and `data`, which take each env's values in turn.

    Args:
        spec: The complete scene.
        varied: The model entries that the env randomises.
        marker_geoms: The ids of the geoms to hide.
        appearance: What each episode draws from, or None for the scene's own appearance.
    """

    def __init__(
        self, spec: mujoco.MjSpec, varied: Varied, marker_geoms: Sequence[int], appearance: Appearance | None
    ) -> None:
        self.spec = extend_spec(spec, appearance) if appearance else spec
        self._state = VisualState(self.spec, varied)
        self.model = self._state.model
        self.data = self._state.data
        self.model.geom_group[list(marker_geoms)] = HIDDEN_GROUP
        self.model.site_group[:] = HIDDEN_GROUP
        self.has_shadows = False
        self.prop_geoms = list(range(len(spec.geoms), self.model.ngeom))  # Their types differ between episodes.
        self._sampler = AppearanceSampler(self.model, appearance) if appearance else None
        self._samples = OrderedDict[bytes, AppearanceSample]()  # by key, the least recently used first
        self._cache_capacity = 0

    def get_segmentation_names(self) -> dict[int, str]:
        """Map each geom id to the name of its body. A geom of the world, or of an unnamed body, gives its own."""
        names = {NO_GEOM: "background"}
        for geom_id, body_id in enumerate(self.model.geom_bodyid.tolist()):
            body_name = self.model.body(body_id).name if body_id else ""
            names[geom_id] = body_name or self.model.geom(geom_id).name or f"geom {geom_id}"
        return names

    def iterate_envs(self, sim: Sim, keys: np.ndarray, mask: np.ndarray) -> Iterator[int]:
        """Yield the index of each env in `mask`, while the scene shows that env.

        Args:
            sim: A batch, as NumPy arrays.
            keys: Each env's `State.key`, which is constant within an episode. It alone determines the appearance.
            mask: The envs to show.
        """
        self._cache_capacity = max(self._cache_capacity, 2 * len(keys))
        poses = {name: getattr(sim, name) for name in ("qpos", "mocap_pos", "mocap_quat")}
        sim = sim._replace(**{name: _clip_coordinates(values) for name, values in poses.items()})
        for index in np.flatnonzero(mask).tolist():
            self._set_env(Sim(*(field[index] for field in sim)), keys[index])
            yield index

    def _set_env(self, sim: Sim, key: np.ndarray) -> None:
        if self._sampler is None:
            self._state.set_state(sim)
            return
        sample = self._get_sample(self._sampler, key)
        self._sampler.apply(sample)
        self._state.set_state(sim)
        self._sampler.hide_overlapped_distractors(sample, self.data)
        self.has_shadows = sample.has_shadows

    def _get_sample(self, sampler: AppearanceSampler, key: np.ndarray) -> AppearanceSample:
        cache_key = key.tobytes()
        if cache_key not in self._samples:
            self._samples[cache_key] = sampler.sample(np.random.default_rng(key.tolist()))
        self._samples.move_to_end(cache_key)
        if len(self._samples) > self._cache_capacity:
            self._samples.popitem(last=False)
        return self._samples[cache_key]


def _clip_coordinates(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values).clip(-_MAX_COORDINATE, _MAX_COORDINATE)
