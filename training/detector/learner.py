"""Fit `DetectorNetwork` to labelled images."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mjx_mm.perception.detector_format import STRIDE
from training.algorithms.orthogonalization import orthogonalize_step
from training.detector.batches import Batch, sample_batch
from training.detector.dataset import LabelledImages
from training.detector.network import DetectorNetwork

type Parameters = Any  # Flax's nested mapping of arrays

_BATCH_SIZE = 12
_LEARNING_RATE = 1.8e-3
_WEIGHT_DECAY = 0.03
_CLASS_WEIGHTS = np.array([2, 1.5, 1.5, 0.5, 0.5], np.float32)  # by `PixelClass`
_NETWORK = DetectorNetwork()


def compute_loss(parameters: Parameters, batch: Batch) -> jax.Array:
    images = jnp.minimum(batch.images * (batch.gains[:, None, None] / 255), 1)
    logits = _NETWORK.apply(parameters, images, batch.colors, batch.cell_indices).reshape(batch.labels.shape)
    losses = optax.sigmoid_binary_cross_entropy(logits, batch.labels)
    return (_CLASS_WEIGHTS[:, None] * batch.is_known * losses).mean()


def _initialize_parameters(rng: np.random.Generator) -> Parameters:
    """Use LeCun's normal initialization in NumPy, since XLA compiles Flax's for half a minute."""

    def sample(layout: jax.ShapeDtypeStruct) -> np.ndarray:
        std = np.prod(layout.shape[:-1]) ** -0.5 if layout.ndim > 1 else 0.0
        return rng.normal(0, std, layout.shape).astype(np.float32)

    example_inputs = np.zeros((1, STRIDE, STRIDE, 3), np.float32), np.zeros((1, 2, 3), np.float32)
    return jax.tree.map(sample, jax.eval_shape(_NETWORK.init, jax.random.key(0), *example_inputs))


def _make_optimizer(step_count: int) -> optax.GradientTransformation:
    def orthogonalize_kernel(step: jax.Array, _: jax.Array) -> jax.Array:
        return orthogonalize_step(step.reshape(-1, step.shape[-1])).reshape(step.shape)

    schedule = optax.linear_onecycle_schedule(max(step_count, 100), _LEARNING_RATE, pct_start=0.03, pct_final=0.98)
    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.scale_by_adam(b2=0.99),
        optax.stateless_with_tree_map(orthogonalize_kernel),
        optax.add_decayed_weights(_WEIGHT_DECAY),
        optax.scale_by_learning_rate(schedule),
    )


class Learner:
    """Its learning rate falls to zero after `total_step_count` steps."""

    def __init__(self, dataset: LabelledImages, total_step_count: int, seed: int) -> None:
        self._dataset = dataset
        self._rng = np.random.default_rng(seed)
        self._optimizer = _make_optimizer(total_step_count)
        self._parameters = _initialize_parameters(self._rng)
        self._optimizer_state = jax.jit(self._optimizer.init)(self._parameters)
        self._run_update = jax.jit(self._update_parameters)
        self.step_count = 0

    def _update_parameters(
        self, parameters: Parameters, optimizer_state: Any, batch: Batch
    ) -> tuple[Parameters, Any, jax.Array]:
        loss, gradients = jax.value_and_grad(compute_loss)(parameters, batch)
        updates, optimizer_state = self._optimizer.update(gradients, optimizer_state, parameters)
        return optax.apply_updates(parameters, updates), optimizer_state, loss

    def run_steps(self, count: int) -> float:
        """Return their mean loss."""
        losses = []
        for _ in range(count):
            batch = sample_batch(self._dataset, _BATCH_SIZE, self._rng)
            self._parameters, self._optimizer_state, loss = self._run_update(
                self._parameters, self._optimizer_state, batch
            )
            losses.append(loss)
            self.step_count += 1
        return float(np.mean(losses))

    def get_parameters(self) -> Parameters:
        return jax.device_get(self._parameters)
