"""Each rewrite against the function that it was applied to."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_mm import make
from mjx_mm.engines.mjx import mjx
from mjx_mm.engines.rewrite.block_diagonal import BLOCK_DIAGONAL_RULES
from mjx_mm.engines.rewrite.interpreter import rewrite_function
from mjx_mm.engines.rewrite.loops import compact_while_loop

ROW_COUNT = 13


def multiply_by_blocks(starts, finish, diagonal, blocks, jacobian):
    matrix = jnp.diag(diagonal)
    for block, (row, column, size) in zip(blocks, starts, strict=False):
        matrix = matrix.at[row : row + size, column : column + size].add(block[:size, :size])
    return finish(jacobian, matrix)


@pytest.mark.parametrize(
    ("starts", "finish", "stays_sparse"),
    [
        ([(1, 1, 3), (4, 4, 3), (7, 7, 4)], lambda jacobian, matrix: jacobian.T @ matrix @ jacobian, True),
        ([(9, 9, 4), (0, 0, 3), (2, 2, 3)], lambda jacobian, matrix: jacobian.T @ matrix, True),
        ([], lambda jacobian, matrix: jacobian.T @ matrix, True),
        ([(1, 1, 3), (0, 5, 3), (7, 7, 3)], lambda jacobian, matrix: jacobian.T @ matrix, False),
        ([(1, 1, 3)], lambda jacobian, matrix: matrix @ jacobian, False),
        ([(1, 1, 3)], lambda jacobian, matrix: jacobian[:, 0] @ matrix, False),
        ([(1, 1, 3)], lambda jacobian, matrix: matrix, False),
    ],
)
def test_block_diagonal_products_equal_dense_ones(starts, finish, stays_sparse):
    rng = np.random.default_rng(0)
    arguments = [rng.standard_normal(shape, np.float32) for shape in [(ROW_COUNT,), (3, 6, 6), (ROW_COUNT, 5)]]
    function = partial(multiply_by_blocks, starts, finish)
    rewritten = jax.jit(rewrite_function(function, BLOCK_DIAGONAL_RULES))
    np.testing.assert_allclose(rewritten(*arguments), jax.jit(function)(*arguments), atol=1e-5)
    assert (f"{ROW_COUNT}x{ROW_COUNT}" not in rewritten.lower(*arguments).as_text()) == stays_sparse


def halve_in_scan(value, floor):
    """A while loop of at most 3 iterations, in the form of MJX's line search."""

    def halve(value):
        return value / 2, value / 2 > floor

    def step(carry, _):
        return jax.lax.cond(carry[1], halve, lambda value: (value, False), carry[0]), None

    return jax.lax.scan(step, (value, value > floor), length=3)[0][0]


def count_iterations(value, floor, shared_step):
    def iterate(carry):
        value, count, previous, _, _ = carry
        return halve_in_scan(value, floor) - shared_step, count + 1, value, jnp.sin(value), previous

    result = jax.lax.while_loop(lambda carry: carry[0] > 0, iterate, (value, 0, value, value, value))
    return result[1], result[4]


@pytest.mark.parametrize("row_count", [1, 4, 5, 37])
def test_compacted_loops_equal_plain_ones(row_count):
    rng = np.random.default_rng(row_count)
    values, floors = rng.uniform(-100, 900, row_count).astype(np.float32), rng.uniform(1, 30, row_count)
    rewritten = rewrite_function(count_iterations, {"while": partial(compact_while_loop, 4)})
    expected = jax.vmap(count_iterations, (0, 0, None))(values, floors, 1.5)
    batched = jax.jit(jax.vmap(rewritten, (0, 0, None)))
    np.testing.assert_equal(jax.device_get(batched(values, floors, 1.5)), jax.device_get(expected))
    nested = jax.vmap(batched, (0, 0, None))(np.stack([values[::-1], values]), np.stack([floors[::-1], floors]), 1.5)
    np.testing.assert_array_equal(nested[0], [expected[0][::-1], expected[0]])
    assert rewritten(values[0], floors[0], 1.5)[0] == expected[0][0]
    program = str(batched.trace(values, floors, 1.5).jaxpr)
    assert "scan[" not in program
    assert " sin " not in program


def test_every_rule_matches_the_program_of_mjx():
    env = make(num_envs=64, engine="mjx")
    model = env.task.model
    arguments = env.blank(64).sim, np.zeros((64, model.nu), np.float32), np.ones(64, bool)
    program = str(jax.make_jaxpr(env.engine.step)(*arguments))
    constraint_count = mjx.make_data(model)._impl.nefc
    assert f"f32[4,{constraint_count},{model.nv}]" in program
    assert f"{constraint_count},{constraint_count}]" not in program
    assert f"length={model.opt.ls_iterations}" not in program
