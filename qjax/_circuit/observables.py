"""Observables: sums of Pauli words, projectors and small matrices."""

from __future__ import annotations

import functools
import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qjax._circuit import algebra
from qjax._circuit.guards import are_bits, nan_unless
from qjax._circuit.hermiticity import hermitian_terms
from qjax._circuit.mistakes import explained, explains_calls
from qjax._circuit.rope import Rope
from qjax._circuit.terms import Terms, TermsForm, array_term, check_leaves, wires_of
from qjax._circuit.values import (
    array_module,
    as_bits,
    as_numbers,
    as_reals,
    check_shape,
    frozen,
    is_hermitian,
    is_traced,
    widen,
)
from qjax._circuit.wires import (
    MAX_CIRCUIT_WIRES,
    Wires,
    WiresLike,
    as_width,
    as_wires,
    check_in_range,
)
from qjax._circuit.word_list import count_terms, list_terms
from qjax._circuit.words import make_word

if TYPE_CHECKING:
    from jaxtyping import Complex


_MOST_PRINTED_TERMS = 8
_PAULI_SUM_USAGE = 'Write PauliSum([(0.5, "XZ", (0, 1))]), or with arithmetic, 0.5 * X(0) @ Z(1).'


def check_word(word: Any, wires: Wires, owner: str, letters: str = "IXYZ") -> None:
    if not isinstance(word, str) or set(word) - set(letters) or len(word) != len(wires):
        raise ValueError(
            f"A word of {owner} must have one of the letters {', '.join(letters)} for each of its "
            f"wires {wires}, but got {word!r}."
        )


class Measurable:
    """The arithmetic of observables, which the gates I, X, Y, Z and H share."""

    __array_ufunc__ = None  # so that `numpy_scalar * observable` comes to __rmul__

    def _unchecked(self) -> "Observable":
        """For arithmetic, whose steps need not be Hermitian."""
        raise NotImplementedError

    def as_observable(self) -> "Observable":
        """What is measured. If it is not Hermitian, this raises, or gives NaN if it is traced."""
        terms = self._unchecked().terms
        check_leaves(terms)
        return Observable(hermitian_terms(terms))

    def __add__(self, other: "Measurable | ArrayLike") -> "Observable":
        if isinstance(other, int) and other == 0:  # where sum() starts
            return self._unchecked()
        return Observable(Rope([self._unchecked()._terms, _or_constant(other)._terms]))

    def __radd__(self, other: ArrayLike) -> "Observable":
        return self + other

    def __sub__(self, other: "Measurable | ArrayLike") -> "Observable":
        return self + -_or_constant(other)

    def __rsub__(self, other: ArrayLike) -> "Observable":
        return -self + other

    def __neg__(self) -> "Observable":
        return self * -1.0

    def __mul__(self, scale: ArrayLike) -> "Observable":
        if isinstance(scale, Measurable):
            raise TypeError("* scales an observable by a number. Multiply observables with @.")
        return Observable(algebra.scale(self._unchecked().terms, _as_scalar(scale)))

    def __rmul__(self, scale: ArrayLike) -> "Observable":
        return self * scale

    def __truediv__(self, scale: ArrayLike) -> "Observable":
        return self * (1 / _as_scalar(scale))

    def __matmul__(self, other: "Measurable") -> "Observable":
        if not isinstance(other, Measurable):
            got = explained(other, "Scale with *.")
            raise TypeError(f"@ multiplies two observables, but got {got}")
        return Observable(algebra.multiply(self._unchecked().terms, other._unchecked().terms))

    def __xor__(self, other: Any) -> NoReturn:
        raise TypeError("^ is not a tensor product here. Name each wire, as in Z(0) @ Z(1).")

    def __pow__(self, exponent: int) -> "Observable":
        base = self._unchecked()
        is_count = isinstance(exponent, numbers.Integral) and not isinstance(exponent, bool)
        if not is_count or exponent < 0:
            raise (ValueError if is_count else TypeError)(
                f"The exponent of an observable must be a Python integer of 0 or more, but got "
                f"{exponent!r}. For a fractional power of a gate, use a rotation such as RX."
            )
        return Observable(algebra.power(base.terms, exponent)) if exponent else _or_constant(1.0)

    def simplify(self, tolerance: float = 0.0) -> "Observable":
        """As `Observable.simplify`, for a gate that is an observable."""
        return self._unchecked().simplify(tolerance)


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Observable(Measurable):
    """A sum of products of Paulis, projectors and matrices. A pytree of its numbers.

    It has `+`, `-`, `@`, `**`, and `*` and `/` by a scalar, which may be complex or traced. Only a
    Hermitian result can be measured. `len` counts its terms, and iterating lists them as
    `(coefficient, word, wires)`.

    >>> h = 1 - 0.5 * qj.X(0) @ qj.Z(1)
    >>> h
    -0.5 X0 Z1 + 1
    >>> list(h**2)
    [(1.25, '', ()), (-1.0, 'XZ', (0, 1))]
    """

    _terms: Rope[Terms]

    def __init__(self, terms: Sequence[Terms] | Rope[Terms]) -> None:
        self.__dict__["_terms"] = Rope([terms if isinstance(terms, Rope) else tuple(terms)])

    @property
    def terms(self) -> tuple[Terms, ...]:
        return self._terms.items()

    @staticmethod
    def from_terms(terms: Iterable[tuple[Any, str, Wires]]) -> "Observable":
        all_terms = []
        for coefficient, letters, wires in terms:
            form = TermsForm(words=(make_word(letters, wires),), shape=())
            all_terms.append(algebra.with_real_coefficients(Terms(coefficient, (), form)))
        return Observable(tuple(all_terms))

    def tree_flatten(self) -> tuple[tuple[Terms, ...], None]:
        return self.terms, None

    @classmethod
    def tree_unflatten(cls, _: None, terms: Iterable[Terms]) -> Self:
        observable = object.__new__(cls)
        Observable.__init__(observable, tuple(terms))
        return observable

    def _unchecked(self) -> "Observable":
        return self

    @property
    def wires(self) -> Wires:
        """The wires that it acts on, in ascending order."""
        return wires_of(self.terms)

    def simplify(self, tolerance: float = 0.0) -> "Observable":
        """The same observable with equal words merged, and without I letters or zeros.

        A coefficient is zero if it cancels to rounding, or is at most `tolerance` in size. A traced
        one is always kept.

        >>> (qj.Z(0) @ qj.I(1) + qj.X(1) + qj.Z(0) - qj.X(1)).simplify()
        2 Z0
        """
        if not isinstance(tolerance, numbers.Real) or not float(tolerance) >= 0:
            raise ValueError(
                f"tolerance of simplify must be a number of 0 or more, but got {tolerance!r}."
            )
        return Observable(algebra.simplify(self.terms, float(tolerance)))

    def __len__(self) -> int:
        return count_terms(self.terms)

    def __iter__(self) -> Iterator[tuple[Any, str, Wires]]:
        return list_terms(self.terms)

    def __bool__(self) -> bool:
        return True  # `if observable:` asks whether there is one, and a sum of no terms is one.

    def __repr__(self) -> str:
        texts = list(itertools.islice(_printed_terms(self.terms), _MOST_PRINTED_TERMS + 1))
        if not texts:
            return "0"
        if len(texts) > _MOST_PRINTED_TERMS:
            texts[-1] = "…"
        return " + ".join(texts)


def _printed_terms(all_terms: Iterable[Terms]) -> Iterator[str]:
    for terms in all_terms:
        arrays = [f"array{wires}" for wires in terms.form.array_wires]
        for index, word in enumerate(terms.form.words):
            if is_traced(terms.coefficients):
                number = "c"
            else:
                values = np.ravel(terms.coefficients)
                number = f"{values[index % len(values)]:g}"  # A scalar serves all the words.
            yield " ".join(filter(None, [number, str(word), *arrays]))


@jax.tree_util.register_pytree_node_class
class PauliSum(Observable):
    """A long sum at once, from `(coefficient, word, wires)`; `(c, "", ())` is a constant.

    A word has a letter for each wire: I, X, Y or Z, or 0 or 1 for the projector on that bit.

    >>> qj.PauliSum([(0.5, "XZ", (0, 1)), (2.0, "", ())])
    0.5 X0 Z1 + 2
    """

    @explains_calls(_PAULI_SUM_USAGE)
    def __init__(self, terms: Iterable[tuple[ArrayLike, str, WiresLike]]) -> None:
        checked = []
        for term in terms:
            if not isinstance(term, tuple | list) or len(term) != 3:
                raise ValueError(
                    f"A term of PauliSum must be (coefficient, word, wires), but got {term!r}. "
                    f"{_PAULI_SUM_USAGE}"
                )
            coefficient, word, wires = term
            checked.append((_as_scalar(coefficient), word, _word_wires(word, wires)))
        super().__init__(Observable.from_terms(checked).terms)

    @classmethod
    def from_words(
        cls,
        coefficients: ArrayLike | list[Any],
        words: Sequence[str],
        wires: WiresLike | Sequence[WiresLike],
    ) -> "PauliSum":
        """A sum whose `coefficients` are one array, which is the fast way to train them.

        `wires` has the wires of each word, or is one flat list that all the words share.

        >>> qj.PauliSum.from_words(np.array([1.0, 2.0]), ["ZZ", "X"], [(0, 1), (1,)])
        1 Z0 Z1 + 2 X1
        """
        words = list(words)
        each: list[Any] = list(wires) if isinstance(wires, Iterable) else [wires]
        is_flat = not any(isinstance(item, Iterable) for item in each)
        if is_flat and all(len(word) == len(each) for word in words):
            each = [each] * len(words)
        if len(each) != len(words):
            raise ValueError(
                f"wires of from_words must have one tuple for each of the {len(words)} words, or "
                f"be one list of wires as long as every word, but has {len(each)} entries."
            )
        coefficients = widen(as_numbers(coefficients, "coefficients of from_words"))
        check_shape(coefficients, (len(words),), "coefficients of from_words")
        made = tuple(make_word(word, _word_wires(word, on)) for word, on in zip(words, each))
        terms = Terms(coefficients, (), TermsForm(made, (len(made),)))
        return cls.tree_unflatten(None, [algebra.with_real_coefficients(terms)])


def _word_wires(word: str, wires: Any) -> Wires:
    wires = as_wires(wires, "a term of PauliSum")
    check_word(word, wires, "PauliSum", "IXYZ01")
    return wires


def _as_scalar(value: Any) -> Any:
    value = as_numbers(value, "A coefficient of an observable")
    check_shape(value, (), "A coefficient of an observable")
    return widen(value)


def _or_constant(value: Any) -> Observable:
    if isinstance(value, Measurable):
        return value._unchecked()
    return Observable.from_terms([(_as_scalar(value), "", ())])


def commutator(a: Measurable, b: Measurable) -> Observable:
    """`a @ b - b @ a`, simplified. Of Hermitian `a` and `b`, `1j` times it can be measured.

    >>> 1j * qj.commutator(qj.X(0) + qj.Z(1), qj.Y(0))
    -2 Z0
    """
    for name, value in ("a", a), ("b", b):
        check_observable(value, f"{name} of commutator")
    return Observable(algebra.commute(a._unchecked().terms, b._unchecked().terms))


def check_observable(value: Any, what: str) -> None:
    if not isinstance(value, Measurable):
        raise not_an_observable(value, f"{what} must be one observable, such as Z(0)")


def not_an_observable(value: Any, rule: str) -> TypeError:
    if isinstance(value, str):
        fix = f"A word needs its wires, as in PauliSum([(1.0, {value!r}, range({len(value)}))])."
    else:
        fix = "For a matrix, write Hermitian(matrix, wires)."
    return TypeError(f"{rule}, but got {explained(value, fix)}")


def Hermitian(matrix: ArrayLike | list[Any], wires: WiresLike) -> Observable:
    """A Hermitian matrix on `wires`, the first of which is its most significant bit.

    A matrix that is not Hermitian is an error, or gives NaN if it is traced.

    >>> qj.expval(qj.Circuit(1, [qj.X(0)]), qj.Hermitian([[2, 1], [1, 3]], 0))
    Array(3., dtype=float32)
    """
    wires = as_wires(wires, "Hermitian")
    matrix = frozen(widen(as_numbers(matrix, "The matrix of Hermitian")))
    check_shape(matrix, (2 ** len(wires),) * 2, f"The matrix of Hermitian on {len(wires)} wires")
    if not is_traced(matrix) and not is_hermitian(matrix):
        raise ValueError(
            "The matrix of Hermitian must equal its conjugate transpose, but is not Hermitian. "
            "Pass (matrix + matrix.conj().T) / 2 to measure its Hermitian part."
        )
    return Observable([array_term(matrix, wires)])


def DiagonalObservable(values: ArrayLike | list[Any], wires: WiresLike) -> Observable:
    """The observable with the real eigenvalue `values[i]` where `wires` hold basis state `i`.

    >>> qj.expval(qj.Circuit(2, [qj.X(0)]), qj.DiagonalObservable([0, 10, 20, 30], (0, 1)))
    Array(20., dtype=float32)
    """
    wires, what = as_wires(wires, "DiagonalObservable"), "The values of DiagonalObservable"
    values = widen(as_reals(values, what))
    check_shape(values, (2 ** len(wires),), f"{what} on {len(wires)} wires")
    return Observable([array_term(values, wires)])


def Projector(bits: ArrayLike | Sequence[int] | str, wires: WiresLike) -> Observable:
    """The projector on the basis state in which `wires` hold `bits`, which may be traced.

    A bit other than 0 or 1 is an error, or gives NaN if it is traced.

    >>> qj.expval(qj.Circuit(2, [qj.X(1)]), qj.Projector([0, 1], (0, 1)))
    Array(1., dtype=float32)
    """
    wires, values = as_wires(wires, "Projector"), as_bits(bits, "The bits of Projector")
    check_shape(values, (len(wires),), f"The bits of Projector on {len(wires)} wires")
    if is_traced(values) and wires:
        values = widen(values)
        values = nan_unless(are_bits(values), values)
        tables = jnp.unstack(jnp.stack([1 - values, values], axis=1))
        on_each = [DiagonalObservable(table, wire) for table, wire in zip(tables, wires)]
        return functools.reduce(Measurable.__matmul__, on_each)
    word = "".join(str(int(bit)) for bit in np.asarray(values)) if wires else ""
    return Observable.from_terms([(1.0, word, wires)])


def matrix(observable: Measurable, n: int) -> Complex[Array, "2**n 2**n"]:
    """The dense matrix of an observable on `n` wires, for checks on small systems.

    >>> qj.matrix(qj.Z(0) + 1, 1).real
    Array([[2., 0.],
           [0., 0.]], dtype=float32)
    """
    n = as_width(n, "n of matrix", MAX_CIRCUIT_WIRES)
    if not isinstance(observable, Measurable):
        got = explained(observable, "For a circuit's matrix, use unitary(circuit).")
        raise TypeError(f"matrix takes an observable, but got {got}")
    observable = observable._unchecked()
    check_in_range(observable.wires, n, "The observable")
    check_leaves(observable.terms)
    return jnp.asarray(algebra.dense(observable.terms, tuple(range(n)), array_module(observable)))
