"""Keep a block-diagonal matrix sparse until it is multiplied.

With elliptic friction cones, each Newton iteration of MJX builds `jnp.diag(d)` with a row for each constraint, adds one
block for each contact, and multiplies the Jacobian by it. Nearly all of that matrix is zero.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjx_mm.engines.rewrite.interpreter import Equation, Rules, to_arrays

_MATRIX_PRODUCT = (((1,), (0,)), ((), ()))


@dataclass(frozen=True)
class _BlockRun:
    """Adjacent square blocks of one size, from row `start`."""

    start: int
    blocks: tuple[jax.Array, ...]

    @property
    def stop(self) -> int:
        return self.start + len(self.blocks) * len(self.blocks[0])


@dataclass(frozen=True)
class BlockDiagonal:
    """The sum of a diagonal and of square blocks along it."""

    diagonal: jax.Array
    runs: tuple[_BlockRun, ...] = ()

    def add_block(self, start: int, block: jax.Array) -> "BlockDiagonal":
        if self.runs and (last := self.runs[-1]).stop == start and last.blocks[0].shape == block.shape:
            return BlockDiagonal(self.diagonal, (*self.runs[:-1], _BlockRun(last.start, (*last.blocks, block))))
        return BlockDiagonal(self.diagonal, (*self.runs, _BlockRun(start, (block,))))

    def multiply_left(self, matrix: jax.Array) -> jax.Array:
        """Return `matrix @ self`."""
        product = matrix * self.diagonal
        for run in self.runs:
            blocks = jnp.stack(run.blocks)
            block_count, block_size, _ = blocks.shape
            columns = matrix[:, run.start : run.stop].reshape(-1, block_count, block_size)
            run_product = sum(columns[:, :, row, None] * blocks[:, row] for row in range(block_size))
            padding = (0, 0), (run.start, len(self.diagonal) - run.stop)
            product += jnp.pad(jnp.reshape(run_product, (len(matrix), -1)), padding)
        return product

    def to_array(self) -> jax.Array:
        return self.multiply_left(jnp.eye(len(self.diagonal), dtype=self.diagonal.dtype))


def _is_constant_index(value: Any) -> bool:
    return not isinstance(value, jax.core.Tracer | BlockDiagonal) and np.asarray(value).dtype.kind == "i"


def _fold_index_broadcast(equation: Equation, rules: Rules) -> list[np.ndarray] | None:
    """With `_fold_index_concatenation`, this keeps the start of a static slice known while tracing."""
    if equation.params["shape"] == (1,) and _is_constant_index(equation.inputs[0]):
        return [np.reshape(equation.inputs[0], 1)]
    return None


def _fold_index_concatenation(equation: Equation, rules: Rules) -> list[np.ndarray] | None:
    if all(map(_is_constant_index, equation.inputs)):
        return [np.concatenate(equation.inputs, equation.params["dimension"])]
    return None


def _defer_diagonal(equation: Equation, rules: Rules) -> list[BlockDiagonal] | None:
    if equation.params["name"] != "_diag":
        return None
    jaxpr = equation.params["jaxpr"]
    shapes = [aval.shape for aval in (*jaxpr.in_avals, *jaxpr.out_avals)]
    if len(shapes) == 2 and len(shapes[0]) == 1 and shapes[1] == shapes[0] * 2:
        return [BlockDiagonal(equation.inputs[0])]
    return None


def _defer_block(equation: Equation, rules: Rules) -> list[BlockDiagonal] | None:
    matrix, start, block = equation.inputs
    if not (isinstance(matrix, BlockDiagonal) and _is_constant_index(start) and np.shape(start) == (2,)):
        return None
    (block,) = to_arrays([block])
    row, column = map(int, start)
    if (
        row == column
        and block.ndim == 2
        and len(block) == block.shape[1]
        and 0 <= row <= len(matrix.diagonal) - len(block)
    ):
        return [matrix.add_block(row, block)]
    return None


def _multiply_blocks(equation: Equation, rules: Rules) -> list[jax.Array] | None:
    left, right = equation.inputs
    if isinstance(right, BlockDiagonal) and equation.params["dimension_numbers"] == _MATRIX_PRODUCT:
        (left,) = to_arrays([left])
        return [right.multiply_left(left)] if left.ndim == 2 else None
    return None


BLOCK_DIAGONAL_RULES: Rules = {
    "broadcast_in_dim": _fold_index_broadcast,
    "concatenate": _fold_index_concatenation,
    "jit": _defer_diagonal,
    "scatter-add": _defer_block,
    "dot_general": _multiply_blocks,
}
