"""The base classes of comparators, and the evaluation of their scalar formulas on arrays."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from pacbayes_jax._checks import (
    REAL,
    Interval,
    as_argument,
    as_numbers,
    nan_unless,
    promote,
    require,
)
from pacbayes_jax.comparators._conjugate import conjugate
from pacbayes_jax.comparators._equations import outward
from pacbayes_jax.comparators._solvers import Equation
from pacbayes_jax.comparators._special import eps, tiny


def _register(cls: Any) -> None:
    """Makes a dataclass a pytree. Fields with `static` in their metadata are not leaves.

    `jax.tree_util.register_dataclass` will not do: under it two classes with the same number of
    fields can compare as the same structure, and `jax.jit` then runs one's code for the other.
    """
    fields = dataclasses.fields(cls)
    static = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in static]

    def flatten(self: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = self.__dict__
        return [values[name] for name in traced], (cls, *[values[name] for name in static])

    def flatten_with_keys(self: Any) -> tuple[list[Any], tuple[Any, ...]]:
        leaves, structure = flatten(self)
        return list(zip(map(jax.tree_util.GetAttrKey, traced), leaves, strict=True)), structure

    def unflatten(structure: tuple[Any, ...], leaves: Any) -> Any:
        return cls(**dict(zip(static + traced, (*structure[1:], *leaves), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


@dataclass_transform(frozen_default=True, eq_default=False)
class Comparator:
    """A function Δ(q, p) of a training loss q and a population loss p.

    Every subclass is a frozen dataclass and a pytree whose fields are traced leaves. It defines
    `_value`, for scalars, and may override the attributes below and `_equation`.

    Attributes:
        domain: the least and the greatest mean.
        convex: whether the one-sided form of Δ, which is 0 for p < q, is jointly convex.
    """

    if TYPE_CHECKING:

        @property
        def domain(self) -> tuple[float, float]: ...
        @property
        def convex(self) -> bool: ...

    else:
        domain = (-math.inf, math.inf)
        convex = False

    # The values that each numerical field may take.
    _ranges: ClassVar[dict[str, Interval]] = {}

    def __init_subclass__(cls) -> None:
        _register(dataclasses.dataclass(frozen=True, eq=False)(cls))

    def __call__(self, q: Any, p: Any) -> Array:
        """Returns Δ(q, p), broadcast over q, p and the comparator's parameters."""
        q, p = as_numbers("q", q), as_numbers("p", p)
        self._require(q=q, p=p)
        return _value(self, q, p)

    def _value(self, q: Array, p: Array) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define _value(q, p).")

    def _equation(self, q: Array, c: Array, sign: int) -> Equation:
        """Δ(q, p) = c, posed for p above q (sign 1) or below it (sign −1).

        A q at an end of the domain is moved just inside, where formulas like q ln q are defined.
        """
        nudge = lax.stop_gradient(eps(q) / 2 * abs(q) * (1 + eps(q)) + tiny(q) ** 0.4)
        q = q + jnp.where(q == self.domain[sign < 0], sign * nudge, 0)
        return outward(self._value, q, c, sign, self.domain[sign > 0], isinstance(self, Family))

    def _require(self, **means: Any) -> Any:
        """Checks the parameters and the named means, as `require` does."""
        valid = True
        for name, interval in self._ranges.items():
            valid &= require(name, getattr(self, name), interval)
        for name, mean in means.items():
            valid &= require(
                name, mean, _means(self.domain), "a mean must be in the comparator's domain"
            )
        return valid

    @classmethod
    def _checked(cls, **fields: Any) -> Self:
        """Builds a comparator from a user's arguments."""
        numbers = {name: as_argument(as_numbers(name, fields[name])) for name in cls._ranges}
        comparator = cls(**fields | numbers)
        comparator._require()
        return comparator


class Family(Comparator):
    """The Cramér function Δ(q, p) = sup_t [tq − Ψ_p(t)] of one distribution for each mean p.

    A subclass defines `_cgf`. Unless it also defines `_value`, the supremum is found numerically.
    """

    def cgf(self, t: Any, mean: Any) -> Array:
        """Returns Ψ_mean(t) = ln E exp(tX). A built-in family gives +∞ where that diverges."""
        t, mean = as_numbers("t", t), as_numbers("mean", mean)
        require("t", t, REAL)
        self._require(mean=mean)
        return _cgf(self, t, mean)

    def _cgf(self, t: Array, mean: Array) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define _cgf(t, mean).")

    def _value(self, q: Array, p: Array) -> Array:
        return conjugate(self, q, p)


@functools.cache
def _means(domain: tuple[float, float]) -> Interval:
    low, high = domain
    return Interval(low, high, "(["[math.isfinite(low)] + ")]"[math.isfinite(high)])


@jax.jit
def _value(comparator: Comparator, q: Array, p: Array) -> Array:
    return elementwise(type(comparator)._value, comparator._require(q=q, p=p), comparator, q, p)


@jax.jit
def _cgf(family: Family, t: Array, mean: Array) -> Array:
    valid = family._require(mean=mean) & require("t", t, REAL)
    return elementwise(type(family)._cgf, valid, family, t, mean)


def elementwise(
    formula: Callable[[Any, Array, Array], Array], valid: Any, comparator: Any, x: Array, y: Array
) -> Array:
    """Broadcasts a scalar `formula(comparator, x, y)`, with NaN wherever the input is not `valid`.

    A user's function, held as a `Partial`, is the same for every element.
    """
    leaves, tree = jax.tree.flatten(comparator, is_leaf=lambda leaf: isinstance(leaf, Partial))
    arrays = promote(x, y, *(leaf for leaf in leaves if not isinstance(leaf, Partial)))
    functions = {
        index: _expose(leaf, arrays[0].dtype)
        for index, leaf in enumerate(leaves)
        if isinstance(leaf, Partial)
    }

    def scalar(*values: Array) -> Array:
        # Multiplying by 1 puts all on one mesh. Mixed meshes can break JAX's gradient under vmap.
        one = math.prod(map(jnp.ones_like, values))
        x, y, *parameters = (value * one for value in values)
        rest = iter(parameters)
        filled = [functions[i] if i in functions else next(rest) for i in range(len(leaves))]
        return formula(jax.tree.unflatten(tree, filled), x, y)

    return nan_unless(valid, _vectorize(scalar, arrays), *arrays)


def _vectorize(scalar: Callable[..., Array], arrays: tuple[Array, ...]) -> Array:
    """`jnp.vectorize`, but a large array of awkward shape is done as an even vector and a rest.

    XLA's CPU loops lose their vector instructions if the rows are short, or if there is one row and
    the threads' shares of it differ in length.
    """
    whole = jnp.vectorize(scalar)
    shape = jnp.broadcast_shapes(*(array.shape for array in arrays))
    size = math.prod(shape)
    sharded = any(any(jax.typeof(array).sharding.spec) for array in arrays)
    if size < 4096 or sharded or 64 <= shape[-1] < size:
        return whole(*arrays)
    flat = [jnp.broadcast_to(x, shape).ravel() if x.size > 1 else x.reshape(()) for x in arrays]
    if size % 16 == 0:
        return whole(*flat).reshape(shape)
    parts = [jnp.split(x, [size - size % 16]) if x.ndim else [x, x] for x in flat]
    return jnp.concatenate([whole(*part) for part in zip(*parts, strict=True)]).reshape(shape)


def _expose(function: Partial, dtype: Any) -> Partial:
    """Turns the traced values that `function` closes over into leaves, which get gradients."""

    def scalar(x: Array, y: Array) -> Array:
        value = jnp.asarray(function(x, y), dtype)
        if value.shape:
            raise ValueError(
                f"A comparator's function must map two scalars to a scalar, but returned shape "
                f"{value.shape}. Use jax.vmap for a grid of its parameters."
            )
        return value

    # jax.closure_convert would leave integer and batched tracers behind, to leak out of the rule.
    traced = jax.make_jaxpr(scalar)(*[jax.ShapeDtypeStruct((), dtype)] * 2)
    program, constants = traced.jaxpr, traced.consts
    tracers = {i: x for i, x in enumerate(constants) if isinstance(x, jax.core.Tracer)}

    def call(tracers: dict[int, Array], x: Array, y: Array) -> Array:
        closure = [tracers.get(i, constant) for i, constant in enumerate(constants)]
        return jax.core.eval_jaxpr(program, closure, x, y)[0]

    return Partial(call, tracers)
