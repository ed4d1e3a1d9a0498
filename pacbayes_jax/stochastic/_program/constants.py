"""Finding what a model closes over."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var

from pacbayes_jax.stochastic._keys import plain
from pacbayes_jax.stochastic._program.jaxprs import RESHAPES, all_equations, bodies, shape_of

_KEEP_STATISTICS = (*RESHAPES, "add", "div", "convert_element_type", "stop_gradient")


def closed_over(jaxpr: Jaxpr, constants: Sequence[Any]) -> list[np.ndarray]:
    arrays = (_weightlike(value) for value in (*constants, *embedded(jaxpr)))
    return [array for array in arrays if array.size > 1 and np.any(array != array.flat[0])]


def has_moved_statistics(jaxpr: Jaxpr, constants: Sequence[Any]) -> bool:
    """A stored variance is a constant whose square root is taken.

    A stored mean is one of the same size that is subtracted.
    """
    uses = list(_constant_uses(jaxpr, constants, []))
    variances = [value for name, value in uses if name in ("sqrt", "rsqrt")]
    sizes = {variance.size for variance in variances}
    means = [value for name, value in uses if name == "sub" and value.size in sizes]
    return any(mean.any() for mean in means) or not all(
        np.allclose(variance, 1, atol=2e-3) or not variance.any() for variance in variances
    )


def embedded(jaxpr: Jaxpr) -> Iterator[Any]:
    """The values written into a jaxpr itself: literals, and the constants of inner calls."""
    for eqn in all_equations(jaxpr):
        values = [atom.val for atom in eqn.invars if isinstance(atom, Literal)]
        yield from map(plain, (*values, *(c for _, constants in bodies(eqn) for c in constants)))


def _weightlike(value: Any) -> np.ndarray:
    """A value on the host if it is floating-point or quantised, and otherwise no values."""
    dtype = jnp.result_type(value)
    quantised = jnp.issubdtype(dtype, jnp.integer) and dtype.itemsize <= 2
    return np.asarray(value) if quantised or jnp.issubdtype(dtype, jnp.floating) else np.empty(0)


def _constant_uses(
    jaxpr: Jaxpr, constants: Sequence[Any], passed: Sequence[np.ndarray | None]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each constant array with the name of an operation whose last operand it alone determines."""
    arrays = ((var, _weightlike(c)) for var, c in zip(jaxpr.constvars, constants, strict=False))
    source: dict[Var, Any] = {var: array for var, array in arrays if array.size > 1}
    # Loops and branches put their own operands first, so the arguments line up from the end.
    source.update(zip(jaxpr.invars[::-1], passed[::-1], strict=False))
    for eqn in jaxpr.eqns:
        inputs = [None if isinstance(v, Literal) else source.get(v) for v in eqn.invars]
        for body, inner in bodies(eqn):
            yield from _constant_uses(body, inner, inputs)
        if inputs and inputs[-1] is not None:
            yield eqn.primitive.name, inputs[-1]
        arrays_read = [a for a, v in zip(inputs, eqn.invars, strict=True) if shape_of(v).ndim]
        if eqn.primitive.name in _KEEP_STATISTICS and len(arrays_read) == 1:
            source[eqn.outvars[0]] = arrays_read[0]
