"""Observables and probabilities as readouts of a simulation."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._circuit.actions import common_basis
from qjax._circuit.gate import Gate
from qjax._circuit.observables import Measurable, Observable
from qjax._circuit.terms import Terms, uncancelled_words
from qjax._circuit.wires import Wires, check_in_range
from qjax._compiler.program import Packer, check_unbatched
from qjax._runtime.arithmetic import HIGHEST, as_dtype, real_matrix
from qjax._runtime.expectation import ApplyWords, Expectations, WordSum
from qjax._runtime.primitive import run_rule

Observables = Measurable | Iterable["Observables"]


def list_observables(observable: Any, num_wires: int) -> tuple[list[Observable], bool]:
    """The checked observables of a nested list, and whether there was a list at all."""
    is_layer = isinstance(observable, Gate) and observable.form.is_layer
    if isinstance(observable, Measurable) and not is_layer:
        observable = observable.as_observable()
        check_in_range(observable.wires, num_wires, "The observable")
        _check_measurable(observable)
        return [observable], False
    if (
        not isinstance(observable, Iterable)
        or hasattr(observable, "shape")
        or type(observable) is str
    ):
        raise TypeError(
            f"observable must be an observable, such as Z(0), or a list of them, but got "
            f"{observable!r}. For a matrix, write Hermitian(matrix, wires)."
        )
    return [each for item in observable for each in list_observables(item, num_wires)[0]], True


def _check_measurable(observable: Observable) -> None:
    """Refuses a sum that is not Hermitian: its words with a factor of i have to cancel."""
    faults = []
    for terms in observable.terms:
        form = terms.form
        check_unbatched(terms.coefficients, form.shape, "An observable")
        for array, wires, rank in zip(terms.arrays, form.array_wires, form.array_ranks):
            check_unbatched(array, (1 << len(wires),) * rank, "An observable")
        faults += [form.fault] * bool(form.fault)
    faults += [f"its term {word}" for word in uncancelled_words(observable.terms)]
    if faults:
        raise ValueError(
            f"The observable is not Hermitian, because of {faults[0]}. A product of observables "
            "can be measured only if they commute."
        )


def measured_bases(observables: Iterable[Observable]) -> dict[int, str]:
    """For each wire that is measured, the basis that every observable is diagonal in there."""
    letters: dict[int, set[str]] = {}
    for terms in (terms for observable in observables for terms in observable.terms):
        pairs = [pair for word in terms.form.words for pair in word.letters if pair[1] != "I"]
        for wires, rank in zip(terms.form.array_wires, terms.form.array_ranks):
            pairs += [(wire, "Z" if rank == 1 else "?") for wire in wires]
        for wire, letter in pairs:
            letters.setdefault(wire, set()).add(letter)
    return {wire: common_basis("".join(found)) for wire, found in letters.items()}


def _pack_words(
    all_terms: Sequence[tuple[int, Terms]],
) -> tuple[WordSum, tuple[int, ...], list[Any]]:
    """One sum of the words of `(owner, terms)` pairs, each word's owner, and the coefficients."""
    packer, rows = Packer(), []
    for owner, terms in all_terms:
        ref, stride = packer.add(terms.coefficients), bool(terms.form.shape)
        words = enumerate(terms.form.words)
        rows += [(word, ref.shifted(i * stride), owner) for i, word in words if not word.imaginary]
    words, refs, owners = zip(*rows) if rows else ((), (), ())
    counts = tuple(operand.count for operand in packer.operands())
    return WordSum((), words, refs, counts), owners, packer.arrays()


class Product(NamedTuple):
    """A sum of words, times arrays on other wires."""

    owner: int
    words: WordSum
    array_wires: tuple[Wires, ...]

    def apply(self, planes: Array, wires: Wires, coefficients: Any, arrays: Any) -> Array:
        for array, on in zip(arrays, self.array_wires):
            planes = apply_array(array, [1 + wires.index(wire) for wire in on], planes)
        coefficients = [as_dtype(array, planes.dtype) for array in coefficients]
        if [word.letters for word in self.words.words] == [()]:
            return coefficients[0].ravel()[self.words.coefficients[0].offset] * planes
        rule = ApplyWords(dataclasses.replace(self.words, wires=wires))
        return run_rule(rule, *coefficients, planes)


def apply_array(array: Array, axes: list[int], planes: Array) -> Array:
    tensor = planes.reshape((2,) * (len(planes).bit_length() - 1))
    if array.ndim == 1:
        values = as_dtype(array, planes.dtype).reshape((2,) * len(axes)).transpose(np.argsort(axes))
        others = [axis for axis in range(tensor.ndim) if axis not in axes]
        return (tensor * jnp.expand_dims(values, others)).ravel()
    axes, size = [0, *axes], len(axes) + 1
    matrix = real_matrix(as_dtype(array, jnp.result_type(planes, 1j))).reshape((2,) * 2 * size)
    product = jnp.tensordot(matrix, tensor, (list(range(size, 2 * size)), axes), precision=HIGHEST)
    return jnp.moveaxis(product, range(size), axes).ravel()


def _pack_products(
    groups: Iterable[Sequence[tuple[int, Terms]]],
) -> tuple[tuple[Product, ...], Any]:
    products, arrays = [], []
    for group in filter(None, groups):
        words, _, coefficients = _pack_words(group)
        owner, terms = group[0]
        if words.words:
            products.append(Product(owner, words, terms.form.array_wires))
            arrays.append((coefficients, terms.arrays))
    return tuple(products), arrays


def _applied(
    products: Sequence[Product], arrays: Any, planes: Array, wires: Wires
) -> dict[int, Array]:
    """`Hψ` for each observable that has any of `products`."""
    parts: dict[int, list[Array]] = {}
    for product, each in zip(products, arrays):
        parts.setdefault(product.owner, []).append(product.apply(planes, wires, *each))
    return {owner: functools.reduce(jnp.add, terms) for owner, terms in parts.items()}


def _numbered_terms(observables: Sequence[Observable]) -> list[tuple[int, Terms]]:
    return [(owner, terms) for owner, each in enumerate(observables) for terms in each.terms]


@dataclass(frozen=True)
class Means:
    """Reads out `⟨ψ|H|ψ⟩` for each observable. All plain words are measured together."""

    rule: Expectations
    products: tuple[Product, ...]
    is_list: bool

    @classmethod
    def of(cls, observables: Sequence[Observable], is_list: bool) -> tuple["Means", Any]:
        numbered = _numbered_terms(observables)
        words, owners, coefficients = _pack_words([p for p in numbered if not p[1].arrays])
        products, arrays = _pack_products([p] for p in numbered if p[1].arrays)
        rule = Expectations(words, owners, len(observables))
        return cls(rule, products, is_list), (coefficients, arrays)

    def __call__(self, planes: Array, wires: Wires, arrays: Any) -> Array:
        coefficients, others = arrays
        values = jnp.zeros(self.rule.count, planes.dtype)
        if self.rule.owners:
            rule = dataclasses.replace(
                self.rule, words=dataclasses.replace(self.rule.words, wires=wires)
            )
            values = run_rule(rule, *(as_dtype(c, planes.dtype) for c in coefficients), planes)
        for owner, product in _applied(self.products, others, planes, wires).items():
            values += (planes * product).sum() * (np.arange(len(values)) == owner)
        return values if self.is_list else values[0]


@dataclass(frozen=True)
class Variances:
    """Reads out `‖Hψ‖² - ⟨ψ|H|ψ⟩²` for each observable."""

    count: int
    products: tuple[Product, ...]
    is_list: bool

    @classmethod
    def of(cls, observables: Sequence[Observable], is_list: bool) -> tuple["Variances", Any]:
        plain = [[(i, t) for t in each.terms if not t.arrays] for i, each in enumerate(observables)]
        with_arrays = [[pair] for pair in _numbered_terms(observables) if pair[1].arrays]
        products, arrays = _pack_products(plain + with_arrays)
        return cls(len(observables), products, is_list), arrays

    def __call__(self, planes: Array, wires: Wires, arrays: Any) -> Array:
        values = [jnp.zeros((), planes.dtype)] * self.count
        for owner, product in _applied(self.products, arrays, planes, wires).items():
            values[owner] = jnp.square(product).sum() - jnp.square((planes * product).sum())
        return jnp.array(values, planes.dtype) if self.is_list else values[0]


@dataclass(frozen=True)
class Marginals:
    """Reads out the probabilities of the outcomes on `wires`."""

    wires: Wires

    def __call__(self, planes: Array, held: Wires, arrays: Any) -> Array:
        real, imaginary = jnp.split(planes, 2)
        squares = (real * real + imaginary * imaginary).reshape((2,) * len(held))
        kept = squares.sum([axis for axis, wire in enumerate(held) if wire not in self.wires])
        order = [wire for wire in held if wire in self.wires]
        return kept.transpose([order.index(wire) for wire in self.wires]).ravel()
