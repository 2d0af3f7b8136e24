"""Measurements of a split state. Devices trade parts with a partner, and sum their results."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad
from jax.sharding import PartitionSpec

from qjax._circuit.wires import Wires
from qjax._circuit.words import Word, word_masks
from qjax._compiler.device_actions import Split
from qjax._compiler.program import Ref
from qjax._measurement import Marginals, Means, Product, Variances, apply_array
from qjax._runtime.arithmetic import as_dtype
from qjax._runtime.devices import device_bits, device_factors, device_number, from_partner
from qjax._runtime.expectation import ApplyWords, Expectations, WordSum
from qjax._runtime.primitive import run_rule
from qjax._sharded.simulate import SplitReadout, along_last, map_devices
from qjax._shots.bits import draw_bits


def _local_words(
    split: Split,
    words: WordSum,
    chosen: Sequence[int],
    coefficients: Any,
    planes: Array,
    wires: Wires,
) -> tuple[WordSum, Array]:
    """The local halves of the `chosen` words, and their coefficients on this device.

    The factor -i of an odd number of global Y's is left to the caller.
    """
    masks = [_global_masks(split, words.words[index]) for index in chosen]
    local = tuple(
        Word(tuple(p for p in words.words[i].letters if p[0] >= split.wires)) for i in chosen
    )
    pool = jnp.concatenate([as_dtype(array, planes.dtype).ravel() for array in coefficients])
    factors = device_factors(split, np.array([mask[1:4] for mask in masks], np.uint32))
    signs = np.array([(-1) ** (mask.ys // 2) for mask in masks], planes.dtype)
    weights = pool[words.rows[np.array(chosen)]] * as_dtype(factors, planes.dtype) * signs
    return WordSum(
        wires, local, tuple(Ref(0, i) for i in range(len(local))), (len(local),)
    ), weights


def _global_masks(split: Split, word: Word) -> Any:
    return word_masks([pair for pair in word.letters if pair[0] < split.wires], split.shifts)


def _apply_words(
    split: Split,
    words: WordSum,
    chosen: Sequence[int],
    coefficients: Any,
    planes: Array,
    wires: Wires,
) -> Array:
    """The `chosen` words on the state: one trade for each set of global wires that they flip."""
    by_partner: dict[tuple[int, int], list[int]] = {}
    for index in chosen:
        masks = _global_masks(split, words.words[index])
        by_partner.setdefault((masks.flip, masks.ys % 2), []).append(index)
    total = None
    for (flip, odd), indices in sorted(by_partner.items()):
        local, weights = _local_words(split, words, indices, coefficients, planes, wires)
        # Waiting for the last trade keeps one partner's part in memory at a time.
        sent = planes if total is None else planes + 0 * lax.stop_gradient(total[0])
        product = run_rule(ApplyWords(local), weights, from_partner(split, flip, sent))
        real, imaginary = jnp.split(product, 2)
        product = jnp.concatenate([imaginary, -real]) if odd else product
        total = product if total is None else total + product
    assert total is not None
    return total


def _apply_array(split: Split, array: Array, on: Wires, planes: Array, wires: Wires) -> Array:
    """This device's rows of the array, a block for each device whose part they read."""
    outer = [wire for wire in on if wire < split.wires]
    axes = [1 + wires.index(wire) for wire in on if wire not in outer]
    tensor, total = array.reshape((2,) * (len(on) * array.ndim)), 0 * planes
    for flips in itertools.product(range(array.ndim), repeat=len(outer)):
        row = dict(zip(outer, device_bits(split, outer)))
        column = {wire: row[wire] ^ flip for wire, flip in zip(outer, flips)}
        index = tuple(
            bits.get(wire, slice(None)) for bits in (row, column)[: array.ndim] for wire in on
        )
        block = tensor[index].reshape((1 << len(axes),) * array.ndim)
        partner = sum(flip << split.shifts[wire] for wire, flip in zip(outer, flips))
        total += apply_array(block, axes, from_partner(split, partner, planes))
    return total


def _applied(
    split: Split, products: Sequence[Product], arrays: Any, planes: Array, wires: Wires
) -> dict[int, Array]:
    totals: dict[int, Array] = {}
    for product, (coefficients, factors) in zip(products, arrays):
        term, everything = planes, range(len(product.words.words))
        for array, on in zip(factors, product.array_wires):
            term = _apply_array(split, array, on, term, wires)
        term = _apply_words(split, product.words, everything, coefficients, term, wires)
        totals[product.owner] = totals[product.owner] + term if product.owner in totals else term
    return totals


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _overlaps(
    apply: Callable[..., dict[int, Array]], planes: Array, arrays: Any
) -> dict[int, Array]:
    """This device's share of each `⟨ψ|Hψ⟩`."""
    return {owner: (planes * product).sum() for owner, product in apply(planes, arrays).items()}


@functools.partial(_overlaps.defjvp, symbolic_zeros=True)
def _overlaps_jvp(apply: Callable[..., dict[int, Array]], primals: Any, tangents: Any) -> Any:
    """Summed over the devices, `⟨ψ|H dψ⟩` equals `⟨dψ|Hψ⟩`, which needs no second trade."""
    (planes, arrays), products = primals, apply(*primals)
    d_planes, d_arrays = jax.tree.map(_instantiated, tangents)
    slopes = {owner: 2 * (d_planes * product).sum() for owner, product in products.items()}
    if not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents[1])):
        _, changes = jax.jvp(functools.partial(apply, planes), (arrays,), (d_arrays,))
        slopes = {owner: slopes[owner] + (planes * changes[owner]).sum() for owner in slopes}
    return {owner: (planes * product).sum() for owner, product in products.items()}, slopes


def _instantiated(tangent: Any) -> Any:
    return ad.zeros_like_aval(tangent.aval) if isinstance(tangent, SymbolicZero) else tangent


@dataclass(frozen=True)
class _SplitMeans:
    split: Split
    means: Means

    def __call__(self, planes: Array, wires: Wires, arrays: Any) -> Array:
        split = self.split
        rule = self.means.rule
        trades = (_global_masks(split, word).flip > 0 for word in rule.words.words)
        trading = {owner for owner, flag in zip(rule.owners, trades) if flag}
        values = jnp.zeros_like(planes, shape=rule.count)
        if quiet := [index for index, owner in enumerate(rule.owners) if owner not in trading]:
            local, weights = _local_words(split, rule.words, quiet, arrays[0], planes, wires)
            owners = tuple(rule.owners[index] for index in quiet)
            values = run_rule(Expectations(local, owners, rule.count), weights, planes)

        def apply(planes: Array, arrays: Any) -> dict[int, Array]:
            products = _applied(split, self.means.products, arrays[1], planes, wires)
            for owner in sorted(trading):
                own = [index for index, each in enumerate(rule.owners) if each == owner]
                product = _apply_words(split, rule.words, own, arrays[0], planes, wires)
                products[owner] = products[owner] + product if owner in products else product
            return products

        for owner, value in _overlaps(apply, planes, arrays).items():
            values = values.at[owner].add(value)
        return lax.psum(values if self.means.is_list else values[0], split.axes)


@dataclass(frozen=True)
class _SplitVariances:
    split: Split
    variances: Variances

    def __call__(self, planes: Array, wires: Wires, arrays: Any) -> Array:
        split = self.split
        moments = jnp.zeros_like(planes, shape=(self.variances.count, 2))
        for owner, product in _applied(
            split, self.variances.products, arrays, planes, wires
        ).items():
            found = jnp.stack([(planes * product).sum(), jnp.square(product).sum()])
            moments = moments.at[owner].set(found)
        means, squares = lax.psum(moments, split.axes).T
        return (squares - means**2)[slice(None) if self.variances.is_list else 0]


@dataclass(frozen=True)
class _SplitMarginals:
    split: Split
    wires: Wires
    is_split: bool

    def __call__(self, planes: Array, held: Wires, arrays: Any) -> Array:
        split = self.split
        outer = [wire for wire in self.wires if wire < split.wires]
        inner = tuple(wire for wire in self.wires if wire not in outer)
        marginal = Marginals(inner)(planes, held, ())
        if self.is_split:
            return marginal
        for bit in reversed(device_bits(split, outer)):
            marginal = jnp.concatenate([jnp.where(bit == value, marginal, 0) for value in (0, 1)])
        order = [[*outer, *inner].index(wire) for wire in self.wires]
        return lax.psum(marginal.reshape((2,) * len(order)).transpose(order).ravel(), split.axes)


def split_readout(readout: Any, split: Split) -> SplitReadout:
    """The readout that gives, from a split state, what `readout` gives from a whole one."""
    if isinstance(readout, Marginals):
        is_split = readout.wires[: split.wires] == tuple(range(split.wires))
        return SplitReadout(_SplitMarginals(split, readout.wires, is_split), is_split)
    if isinstance(readout, Means):
        return SplitReadout(_SplitMeans(split, readout))
    if isinstance(readout, Variances):
        return SplitReadout(_SplitVariances(split, readout))
    return SplitReadout(readout, is_split=True)  # each device's own amplitudes


@functools.partial(jax.jit, static_argnums=(0, 1, 4, 5))
def draw_split(
    mesh: Any, split: Split, key: Array, weights: Array, shots: int, wires: Wires
) -> Any:
    """As `draw_bits`: each shot picks a device by its total, and takes that device's own draw."""

    def on_device(key: Array, weights: Array) -> Any:
        outer_key, inner_key = jax.random.split(key)
        number, everyone = device_number(split), np.arange(1 << split.wires, dtype=np.uint32)
        is_mine = jnp.expand_dims(everyone == number, range(weights.ndim - 1))
        totals = lax.psum(jnp.where(is_mine, weights.sum(-1, keepdims=True), 0), split.axes)
        outer, possible = draw_bits(outer_key, totals, shots)
        own_bits = jnp.array(device_bits(split, range(split.wires)), jnp.int32)
        chosen = (outer == jnp.broadcast_to(own_bits, outer.shape)).all(-1, keepdims=True)
        inner = lax.psum(jnp.where(chosen, draw_bits(inner_key, weights, shots)[0], 0), split.axes)
        inner = jnp.where((outer < 0).any(-1, keepdims=True), -1, inner)
        return jnp.concatenate([outer, inner], axis=-1)[..., np.array(wires, int)], possible

    specs = (PartitionSpec(), along_last(split, weights.ndim))
    return map_devices(on_device, mesh, specs, PartitionSpec())(key, weights)
