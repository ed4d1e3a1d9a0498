"""A model traced on one example. This is the only module that touches jaxprs."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from pacbayes_jax.stochastic._normal import Normal, is_single_row
from pacbayes_jax.stochastic._random import normal
from pacbayes_jax.stochastic._trees import PyTree, digest

Apply: TypeAlias = Callable[[PyTree, PyTree], PyTree]
"""``apply(params, x)``: the model's outputs for one example."""

_RESHAPES = ("reshape", "squeeze", "broadcast_in_dim")
_KEEP_STATISTICS = (*_RESHAPES, "add", "div", "convert_element_type", "stop_gradient")
_PRODUCTS = ("dot_general", "conv_general_dilated")


class Keys(NamedTuple):
    """The randomness of one forward pass.

    Attributes:
        own: for noise that costs no more than the activations, so that each example has its own.
        shared: for weights that are drawn in full. Examples with the same key share them.
    """

    own: jax.Array
    shared: jax.Array


class Plan(NamedTuple):
    """How a model's noise is drawn.

    Attributes:
        full: the leaves that are drawn in full, by index.
        summed_axes: for each leaf whose product is drawn instead, the axes that it sums over.
        own_bytes: the memory that one more example needs, generously.
        shared_bytes: the same for one more draw of the leaves in ``full``.
    """

    full: frozenset[int]
    summed_axes: dict[int, tuple[int, ...]]
    own_bytes: int
    shared_bytes: int


@dataclasses.dataclass(frozen=True, eq=False)
class _Graph:
    """A jaxpr that compares by content, so that tracing a model again compiles nothing."""

    jaxpr: Jaxpr
    weights: int  # The inputs are this many weights, then the leaves of the example.
    outputs: Any

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest([np.frombuffer(str(self.jaxpr).encode(), np.uint8), *_embedded(self.jaxpr)])

    @functools.cached_property
    def _identity(self) -> tuple[Any, ...]:
        # Two host callbacks can print alike and do different things.
        callbacks = [id(e) for e in _all_equations(self.jaxpr) if "callback" in e.primitive.name]
        return self.fingerprint, self.weights, self.outputs, *callbacks

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Graph) and self._identity == other._identity


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """``apply`` as a pytree, whose leaves are the arrays that it closed over."""

    constants: list[Any]
    graph: _Graph = dataclasses.field(metadata={"static": True})

    def __call__(self, params: PyTree, x: PyTree) -> PyTree:
        return self._run(jax.tree.leaves(params), x, _bind)

    def _run(self, weights: Sequence[Any], x: PyTree, step: Callable[..., Any]) -> PyTree:
        inputs = [*weights, *jax.tree.leaves(x)]
        outputs = _evaluate(self.graph.jaxpr, self.constants, inputs, step)
        return jax.tree.unflatten(self.graph.outputs, outputs)

    @property
    def output_shapes(self) -> PyTree:
        return jax.tree.unflatten(self.graph.outputs, map(_shape, self.graph.jaxpr.outvars))

    @property
    def has_products(self) -> bool:
        return any(eqn.primitive.name in _PRODUCTS for eqn in _all_equations(self.graph.jaxpr))

    @property
    def ends_in_sigmoid(self) -> bool:
        jaxpr = self.graph.jaxpr
        var = jaxpr.outvars[0]
        for eqn in reversed(jaxpr.eqns):
            if any(var is result for result in eqn.outvars):
                if eqn.primitive.name not in (*_RESHAPES, "slice", "convert_element_type"):
                    return eqn.primitive.name == "logistic"
                var = eqn.invars[0]
        return False

    def sample(
        self,
        keys: Keys,
        mean: PyTree,
        std: PyTree,
        x: PyTree,
        *,
        exact: bool = True,
        full: frozenset[int] = frozenset(),
    ) -> PyTree:
        """The outputs for one example under Gaussian weights.

        Args:
            keys: the randomness.
            mean: the weights' means.
            std: their scales.
            x: the example.
            exact: whether the law must be that of a full draw. Training passes False, which
                ignores the rounding of narrowing casts and the range of squares.
            full: leaves to draw in full whatever their use.
        """
        return self._sample(keys, mean, std, x, exact, full)[0]

    def _sample(
        self, keys: Keys, mean: PyTree, std: PyTree, x: PyTree, exact: bool, full: frozenset[int]
    ) -> tuple[PyTree, "_Sampler"]:
        # A dry run counts the noise, so that each key makes all of its own in one call. A call for
        # each leaf would take minutes to compile in a deep network.
        dry = _Sampler(self, keys.own, None, exact)
        jax.eval_shape(lambda: dry.run(mean, std, x, full))
        dtype = jnp.result_type(jnp.float32, *jax.tree.leaves(mean))
        own, tables = jax.random.split(keys.own) if dry.tables else (keys.own, keys.own)
        noise = [
            iter(lax.split(normal(key, sum(sizes), dtype), sizes) if sizes else ())
            for key, sizes in zip((own, keys.shared), dry.sizes, strict=True)
        ]
        return _Sampler(self, tables, noise, exact).run(mean, std, x, full), dry

    def plan(self, *, exact: bool = True, full: frozenset[int] = frozenset()) -> Plan:
        """What `sample` will do, found without computing anything."""
        inputs = [_shape(var) for var in self.graph.jaxpr.invars]
        weights, x = inputs[: self.graph.weights], inputs[self.graph.weights :]
        samplers = []

        def run(shared: jax.Array, own: jax.Array, x: PyTree, mean: PyTree) -> PyTree:
            std = [jnp.ones((), leaf.dtype) for leaf in mean]
            outputs, sampler = self._sample(Keys(own, shared), mean, std, x, exact, full)
            samplers.append(sampler)
            return outputs

        key = jax.eval_shape(lambda: jax.random.key(0))
        jaxpr = jax.make_jaxpr(run)(key, key, x, weights).jaxpr
        own = _descendants(jaxpr, jaxpr.invars[1 : 2 + len(x)])
        shared = _descendants(jaxpr, jaxpr.invars[:1]) - own
        drawn = frozenset(samplers[0].full)
        return Plan(drawn, samplers[0].summed_axes, _bytes(jaxpr, own), _bytes(jaxpr, shared))

    def split(self) -> tuple["Program", "Program"]:
        """``(features, head)``, where ``head(params, features((), x))`` is this program.

        The features are all that can be computed from an example without the weights, such as the
        output of a frozen backbone.
        """
        jaxpr, count = self.graph.jaxpr, self.graph.weights
        weights, example = jaxpr.invars[:count], jaxpr.invars[count:]
        fixed = _descendants(jaxpr, example) - _descendants(jaxpr, weights)
        if jaxpr.effects:  # The order of effects must stand, so nothing moves.
            fixed = set(example)
        head = [eqn for eqn in jaxpr.eqns if fixed.isdisjoint(eqn.outvars)]
        read = _variables([*(v for eqn in head for v in eqn.invars), *jaxpr.outvars])
        boundary = list(dict.fromkeys(var for var in read if var in fixed))

        def features(_: tuple[()], x: list[Any]) -> list[Any]:
            known = dict(zip((*jaxpr.constvars, *example), (*self.constants, *x), strict=True))
            return _compute(jaxpr, known, boundary, _bind, effects=False)

        def finish(params: list[Any], values: list[Any]) -> PyTree:
            names = (*jaxpr.constvars, *weights, *boundary)
            known = dict(zip(names, (*self.constants, *params, *values), strict=True))
            outputs = _compute(jaxpr, known, jaxpr.outvars, _bind)
            return jax.tree.unflatten(self.graph.outputs, outputs)

        return (
            _record(features, (), [_shape(var) for var in example]),
            _record(finish, [_shape(var) for var in weights], [_shape(var) for var in boundary]),
        )

    def closed_over(self) -> list[np.ndarray]:
        """The arrays inside the model that could be weights, unless they repeat one value."""
        arrays = (_weightlike(value) for value in (*self.constants, *_embedded(self.graph.jaxpr)))
        return [array for array in arrays if array.size > 1 and np.any(array != array.flat[0])]

    def has_moved_statistics(self) -> bool:
        """Whether the model normalises by stored statistics that are not its initial 0 and 1.

        A stored variance is a constant whose square root is taken. A stored mean is one of the
        same size that is subtracted.
        """
        uses = list(_constant_uses(self.graph.jaxpr, self.constants, []))
        variances = [value for name, value in uses if name in ("sqrt", "rsqrt")]
        sizes = {variance.size for variance in variances}
        means = [value for name, value in uses if name == "sub" and value.size in sizes]
        return any(mean.any() for mean in means) or not all(
            np.allclose(variance, 1, atol=2e-3) or not variance.any() for variance in variances
        )


def trace(apply: Apply, params: PyTree, x: PyTree) -> Program:
    """Traces ``apply`` on one example, opening the inner calls that could hide a weight's use."""
    nested = _record(apply, params, x)
    return _record(lambda params, x: nested._run(jax.tree.leaves(params), x, _inline), params, x)


def _record(function: Apply, params: PyTree, x: PyTree) -> Program:
    # The lambda is new each time: a cached trace would miss changes to what `function` reads.
    closed, shapes = jax.make_jaxpr(lambda p, x: function(p, x), return_shape=True)(params, x)
    graph = _Graph(closed.jaxpr, len(jax.tree.leaves(params)), jax.tree.structure(shapes))
    return Program(list(closed.consts), graph)


# Evaluation


def _bind(eqn: JaxprEqn, inputs: Sequence[Any]) -> Sequence[Any]:
    with eqn.ctx.manager:
        outputs = eqn.primitive.bind(*inputs, **eqn.primitive.get_bind_params(eqn.params))
    return outputs if eqn.primitive.multiple_results else [outputs]


def _inline(eqn: JaxprEqn, inputs: Sequence[Any]) -> Sequence[Any]:
    """Opens every ``jit``, and each ``remat`` that holds something to rewrite."""
    if eqn.primitive.name in ("jit", "closed_call", "remat2", "checkpoint", "remat"):
        ((body, constants),) = _bodies(eqn)
        useful = (_is_row_product(e) or _is_lookup(e) for e in _all_equations(body))
        if eqn.primitive.name in ("jit", "closed_call") or any(useful):
            return _evaluate(body, constants, inputs, _inline)
    return _bind(eqn, inputs)


def _evaluate(
    jaxpr: Jaxpr, constants: Sequence[Any], inputs: Sequence[Any], step: Callable[..., Any]
) -> list[Any]:
    known = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))
    return _compute(jaxpr, known, jaxpr.outvars, step)


def _compute(
    jaxpr: Jaxpr,
    known: dict[Var, Any],
    wanted: Sequence[Any],
    step: Callable[..., Any],
    *,
    effects: bool = True,
) -> list[Any]:
    """The values of ``wanted``, from those equations alone that lead to them."""

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else known[atom]

    needed, equations = set(_variables(wanted)), []
    for eqn in reversed(jaxpr.eqns):
        if (effects and eqn.effects) or any(v in needed and v not in known for v in eqn.outvars):
            equations.append(eqn)
            needed.update(_variables(eqn.invars))
    for eqn in reversed(equations):
        known.update(zip(eqn.outvars, step(eqn, [read(v) for v in eqn.invars]), strict=True))
    return [read(atom) for atom in wanted]


class _Sampler:
    """Runs a program on undrawn Gaussians, and draws each as late as is exact.

    ``noise`` holds the example's own standard normals, then the shared ones, draw by draw. Without
    it, the run only finds their ``sizes``.
    """

    def __init__(
        self, program: Program, table_key: jax.Array, noise: list[Iterator[Any]] | None, exact: bool
    ) -> None:
        self.program, self.table_key, self.noise, self.exact = program, table_key, noise, exact
        self.sizes: tuple[list[int], list[int]] = ([], [])
        self.full: set[int] = set()
        self.summed_axes: dict[int, tuple[int, ...]] = {}
        self.tables: dict[Any, int] = {}
        self.readers: dict[Var, list[JaxprEqn | None]] = collections.defaultdict(list)
        for eqn in program.graph.jaxpr.eqns:
            for var in _variables(eqn.invars):
                self.readers[var].append(eqn)
        for var in _variables(program.graph.jaxpr.outvars):
            self.readers[var].append(None)

    def run(self, mean: PyTree, std: PyTree, x: PyTree, full: frozenset[int]) -> PyTree:
        variables = self.program.graph.jaxpr.invars
        leaves = zip(variables, jax.tree.leaves(mean), jax.tree.leaves(std), strict=False)
        weights: list[Any] = []
        for index, (var, centre, scale) in enumerate(leaves):
            weight, readers = Normal.of_leaf(index, centre, scale), self.readers[var]
            if index in full:
                weights.append(self.draw(weight))
            elif readers and all(eqn is not None and _is_lookup(eqn) for eqn in readers):
                self.tables[var] = index
                weights.append(weight)
            else:
                weights.append(self.share(var, weight))
        return jax.tree.map(self.draw, self.program._run(weights, x, self.step))

    def draw(self, value: Any) -> Any:
        if not isinstance(value, Normal):
            return value
        self.full |= value.leaves
        shared = bool(value.leaves)
        self.sizes[shared].append(value.mean.size)
        return value.mean if self.noise is None else value.at(next(self.noise[shared]))

    def share(self, var: Var, value: Any) -> Any:
        """Draws a value that has several readers, since all must see the same numbers."""
        return self.draw(value) if len(self.readers[var]) > 1 else value

    def step(self, eqn: JaxprEqn, inputs: Sequence[Any]) -> Sequence[Any]:
        if any(isinstance(value, Normal) for value in inputs):
            if isinstance(eqn.invars[0], Var) and eqn.invars[0] in self.tables:
                return [self.look_up(eqn, *inputs)]
            if (law := self.law(eqn, inputs)) is not None:
                return [self.share(eqn.outvars[0], law)]
        return _bind(eqn, [self.draw(value) for value in inputs])

    def law(self, eqn: JaxprEqn, inputs: Sequence[Any]) -> Normal | None:
        """The equation's result as an undrawn Gaussian, if it is one."""
        name, first = eqn.primitive.name, inputs[0]
        if eqn.primitive.multiple_results:
            return None
        result = _shape(eqn.outvars[0])
        if not jnp.issubdtype(result.dtype, jnp.floating):
            return None
        widest = max(value.mean.dtype.itemsize for value in inputs if isinstance(value, Normal))
        if self.exact and result.dtype.itemsize < widest:
            return None  # Rounding is part of the predictor.
        if name == "dot_general":
            return self.product(eqn, inputs)
        if name in ("add", "mul", "div"):
            return self.arithmetic(name, inputs, result)
        if not isinstance(first, Normal):
            return None
        if name == "transpose":
            return first.transpose(eqn.params["permutation"])
        if name in ("convert_element_type", "copy"):
            return first.astype(result.dtype)
        if name in _RESHAPES and first.mean.size == result.size:
            order = eqn.params["dimensions"] if name == "reshape" else None
            if name == "broadcast_in_dim":
                order = np.argsort(eqn.params["broadcast_dimensions"]).tolist()
            return (first.transpose(order) if order else first).reshape(result.shape)
        return None

    def arithmetic(self, name: str, inputs: Sequence[Any], result: Any) -> Normal | None:
        def spans(value: Any) -> bool:  # A broadcast Gaussian would repeat its noise.
            return isinstance(value, Normal) and value.mean.shape == result.shape

        first, second = inputs if spans(inputs[0]) or name == "div" else inputs[::-1]
        if not spans(first) or first.mean.dtype != result.dtype:
            return None
        if name == "add":
            return first.add(second if spans(second) else self.draw(second), exact=self.exact)
        return first.scale(jnp.multiply if name == "mul" else jnp.divide, self.draw(second))

    def product(self, eqn: JaxprEqn, inputs: Sequence[Any]) -> Normal | None:
        precision = eqn.params["precision"]
        if self.exact and precision not in (None, (lax.Precision.HIGHEST,) * 2):
            return None
        for side in _weight_sides(eqn):
            weight = inputs[side]
            if isinstance(weight, Normal) and weight.leaves:
                row = self.draw(inputs[1 - side])
                summed, paired = ((a[1 - side], a[side]) for a in eqn.params["dimension_numbers"])
                (mean,) = _bind(eqn, (row, weight.mean) if side else (weight.mean, row))
                std = weight.product_std(row, summed, paired, exact=self.exact)
                if weight.axes:
                    axes = tuple(weight.axes[axis] for axis in summed[1])
                    self.summed_axes.update(dict.fromkeys(weight.leaves, axes))
                if side == 0:  # The row's axes, all of size 1, come last instead of first.
                    start, count = len(paired[0]), row.ndim - len(paired[0]) - len(summed[0])
                    std = jnp.moveaxis(std, range(start, start + count), range(-count, 0))
                return Normal(mean, std)
        return None

    def look_up(self, eqn: JaxprEqn, table: Normal, index: jax.Array, *_: Any) -> jax.Array:
        rows = index[..., 0] if eqn.primitive.name == "gather" else jnp.reshape(index, (1,))
        key = jax.random.fold_in(self.table_key, self.tables[eqn.invars[0]])
        rows, last = rows.astype(jnp.int32), len(table.mean) - 1
        drawn = table.draw_rows(key, jnp.clip(rows, 0, last))
        if eqn.params.get("mode") != lax.GatherScatterMode.FILL_OR_DROP:
            return drawn
        inside = lax.expand_dims((rows >= 0) & (rows <= last), range(rows.ndim, drawn.ndim))
        fill = eqn.params["fill_value"]
        return jnp.where(inside, drawn, jnp.nan if fill is None else fill)


# Inspection


def _shape(atom: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype, weak_type=atom.aval.weak_type)


def _variables(atoms: Iterable[Any]) -> Iterator[Var]:
    return (atom for atom in atoms if not isinstance(atom, Literal))


def _bodies(eqn: JaxprEqn) -> Iterator[tuple[Jaxpr, Sequence[Any]]]:
    """The jaxprs that an equation calls, each with its constants."""
    for param in eqn.params.values():
        for value in param if isinstance(param, tuple) else (param,):
            if isinstance(body := getattr(value, "jaxpr", value), Jaxpr):
                yield body, getattr(value, "consts", ())


def _all_equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    for eqn in jaxpr.eqns:
        yield eqn
        for body, _ in _bodies(eqn):
            yield from _all_equations(body)


def _embedded(jaxpr: Jaxpr) -> Iterator[Any]:
    """The values written into a jaxpr itself: literals, and the constants of inner calls."""
    for eqn in _all_equations(jaxpr):
        values = [atom.val for atom in eqn.invars if isinstance(atom, Literal)]
        for value in (*values, *(c for _, constants in _bodies(eqn) for c in constants)):
            is_key = isinstance(value, jax.Array) and jnp.issubdtype(
                value.dtype, jax.dtypes.prng_key
            )
            yield jax.random.key_data(value) if is_key else value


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
        for body, inner in _bodies(eqn):
            yield from _constant_uses(body, inner, inputs)
        if inputs and inputs[-1] is not None:
            yield eqn.primitive.name, inputs[-1]
        arrays_read = [a for a, v in zip(inputs, eqn.invars, strict=True) if _shape(v).ndim]
        if eqn.primitive.name in _KEEP_STATISTICS and len(arrays_read) == 1:
            source[eqn.outvars[0]] = arrays_read[0]


def _descendants(jaxpr: Jaxpr, roots: Iterable[Var]) -> set[Var]:
    found = set(roots)
    for eqn in jaxpr.eqns:
        if not found.isdisjoint(_variables(eqn.invars)):
            found.update(eqn.outvars)
    return found


def _bytes(jaxpr: Jaxpr, variables: set[Var]) -> int:
    """The size of some variables, and of the largest temporary of each call that makes one."""

    def size(var: Any) -> int:
        dtype = getattr(var.aval, "dtype", None)
        return 0 if dtype is None else math.prod(var.aval.shape) * dtype.itemsize

    calls = (b for e in jaxpr.eqns if not variables.isdisjoint(e.outvars) for b, _ in _bodies(e))
    inner = ([size(v) for e in _all_equations(body) for v in e.outvars] for body in calls)
    return sum(map(size, variables)) + sum(max(sizes, default=0) for sizes in inner)


def _weight_sides(eqn: JaxprEqn) -> list[int]:
    """The operands of a product that meet a single row, the larger first."""
    summed, paired = eqn.params["dimension_numbers"]
    shapes = [_shape(atom) for atom in eqn.invars]
    sides = [i for i in (1, 0) if is_single_row(shapes[1 - i].shape, summed[1 - i], paired[1 - i])]
    return sorted(sides, key=lambda side: -shapes[side].size)


def _is_row_product(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name == "dot_general" and bool(_weight_sides(eqn))


def _is_lookup(eqn: JaxprEqn) -> bool:
    """Whether an equation reads whole rows of its first operand, and fewer than it has."""
    if eqn.primitive.name not in ("gather", "dynamic_slice"):
        return False
    table, result = _shape(eqn.invars[0]), _shape(eqn.outvars[0])
    if tuple(eqn.params["slice_sizes"]) != (1, *table.shape[1:]) or result.size >= table.size:
        return False
    trailing = tuple(range(result.ndim - table.ndim + 1, result.ndim))
    by_row = lax.GatherDimensionNumbers(trailing, (0,), (0,))
    return eqn.params.get("dimension_numbers", by_row) == by_row
