"""Evaluate a jaxpr, with rules that replace some of its equations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
from jax.extend.core import JaxprEqn, Literal
from jax.interpreters.partial_eval import dce_jaxpr


class Equation(NamedTuple):
    """One equation, as a rule sees it."""

    params: dict[str, Any]
    inputs: list[Any]
    used_outputs: list[bool]


# A rule returns the equation's outputs, or None if it does not match.
type Rule = Callable[[Equation, "Rules"], Sequence[Any] | None]
type Rules = Mapping[str, Rule]  # by primitive name


@runtime_checkable
class Deferred(Protocol):
    """A value that only rules understand. It becomes an array when any other equation reads it."""

    def to_array(self) -> jax.Array: ...


def to_arrays(values: Sequence[Any]) -> list[Any]:
    return [value.to_array() if isinstance(value, Deferred) else value for value in values]


def _bind_equation(equation: JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*to_arrays(inputs), **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def evaluate_jaxpr(closed_jaxpr: Any, rules: Rules, arguments: Sequence[Any], used_outputs: Any = True) -> list[Any]:
    """Return the outputs selected by `used_outputs`, skipping the equations that they do not depend on."""
    jaxpr, _ = dce_jaxpr(closed_jaxpr.jaxpr, used_outputs, instantiate=True)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed_jaxpr.consts, *arguments], strict=True))
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    used_variables = {atom for atom in atoms if not isinstance(atom, Literal)}

    def read_atom(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        inputs = [read_atom(atom) for atom in equation.invars]
        outputs = None
        if rule := rules.get(equation.primitive.name):
            used = [variable in used_variables for variable in equation.outvars]
            outputs = rule(Equation(equation.params, inputs, used), rules)
        if outputs is None:
            outputs = _bind_equation(equation, inputs)
        values.update(zip(equation.outvars, outputs, strict=True))
    return to_arrays([read_atom(atom) for atom in jaxpr.outvars])


def rewrite_function(function: Callable[..., Any], rules: Rules) -> Callable[..., Any]:
    """Return `function` with `rules` applied. Equations inside a nested jaxpr change only if a rule enters it."""

    def rewritten(*arguments: Any) -> Any:
        closed_jaxpr, output_shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = evaluate_jaxpr(closed_jaxpr, rules, jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(output_shapes), outputs)

    return rewritten
