"""The channel table. Names and arguments are PennyLane's, where it has the channel."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qjax._circuit.actions import NO_BASIS
from qjax._circuit.gate import Factor, Form, Gate, GateType
from qjax._circuit.mistakes import explains_calls
from qjax._circuit.noise import KrausNoise, Noise, PauliNoise, RateRule, Relaxation
from qjax._circuit.observables import check_word
from qjax._circuit.unitarity import DECLARED_SLACK, keeps_trace
from qjax._circuit.values import (
    array_module,
    as_numbers,
    as_reals,
    check_shape,
    frozen,
    is_traced,
    wrong_shape,
)
from qjax._circuit.wires import LayerLike, as_layer

Rate = ArrayLike | list[Any] | tuple[Any, ...]

# A sum or a quotient of valid rates may pass its bound by this much, in single precision.
_ROUNDING = 1e-6

_explains_calls = explains_calls("Its wires are one argument, as in BitFlip(0.01, (0, 1)).")


def _channel_type(name: str, num_wires: int | None, noise: Callable[[int, Any], Noise]) -> GateType:
    """`noise` takes the number of wires and the option, as a gate's `factors` does."""
    return GateType(
        name, num_wires, lambda width, option: (Factor(noise(width, option)),), is_channel=True
    )


def _probability(name: str, position: int = 0) -> RateRule:
    def margin(*rates: Any) -> Any:
        return 0.5 - abs(rates[position] - 0.5)

    return RateRule(f"{name} between 0 and 1", margin)


def _root(value: Array) -> Array:
    """A square root whose derivative at 0 is 0. An infinite one would make the others NaN."""
    is_positive = value > 0
    return jnp.where(is_positive, jnp.sqrt(jnp.where(is_positive, value, 1)), 0)


def _word_error(word: str) -> PauliNoise:
    words = ("I" * len(word), word)
    return PauliNoise(word, (_P,), words=words, from_rates=_with_complement)


def _with_complement(p: Array) -> tuple[Array, Array]:
    return 1 - p, p


def _relaxation_type(name: str, from_rates: Callable[..., Any], *rules: RateRule) -> GateType:
    noise = Relaxation(NO_BASIS, rules, from_rates=from_rates)
    return _channel_type(name, 1, lambda *_: noise)


def _thermal(pe: Array, t1: Array, t2: Array, tg: Array) -> tuple[Array, Array, Array]:
    relaxed = -jnp.expm1(-tg / t1)
    return pe * relaxed, (1 - pe) * relaxed, jnp.exp(-tg / t2)


def _broken_where(is_broken: Any) -> Any:
    """A margin for a rule that has no scale, and so no slack."""
    return -1.0 * is_broken


_P, _GAMMA = _probability("p"), _probability("gamma")
_depolarizing = PauliNoise(
    NO_BASIS, (_P,), words=tuple("IXYZ"), from_rates=lambda p: (1 - p, p / 3, p / 3, p / 3)
)
_dephasing = PauliNoise(
    "Z", (_P,), words=("I", "Z"), from_rates=lambda p: _with_complement((1 - _root(1 - p)) / 2)
)
_TABLE_RULES = (
    RateRule("probabilities that are not negative", lambda table: table.min(axis=-1)),
    RateRule("probabilities that sum to 1", lambda table: -abs(table.sum(axis=-1) - 1)),
)

_BIT_FLIP = _channel_type("BitFlip", 1, lambda *_: _word_error("X"))
_PHASE_FLIP = _channel_type("PhaseFlip", 1, lambda *_: _word_error("Z"))
_DEPOLARIZING = _channel_type("DepolarizingChannel", 1, lambda *_: _depolarizing)
_PHASE_DAMPING = _channel_type("PhaseDamping", 1, lambda *_: _dephasing)
_PAULI_ERROR = _channel_type("PauliError", None, lambda _, word: _word_error(word))
_PAULI_CHANNEL = _channel_type(
    "PauliChannel", None, lambda width, kept: PauliNoise(NO_BASIS * width, _TABLE_RULES, kept[0])
)
_CHANNEL = _channel_type(
    "Channel", None, lambda width, kept: KrausNoise(NO_BASIS * width, (), kept[0], count=kept[1])
)
_AMPLITUDE_DAMPING = _relaxation_type("AmplitudeDamping", lambda p: (0, p, _root(1 - p)), _P)
_GENERALIZED_DAMPING = _relaxation_type(
    "GeneralizedAmplitudeDamping",
    lambda gamma, p: (p * gamma, (1 - p) * gamma, _root(1 - gamma)),
    _GAMMA,
    _probability("p", 1),
)
_RESET_ERROR = _relaxation_type(
    "ResetError",
    lambda p0, p1: (p1, p0, 1 - p0 - p1),
    _probability("p0"),
    _probability("p1", 1),
    RateRule("p0 + p1 of at most 1", lambda p0, p1: 1 - p0 - p1),
)
_THERMAL = _relaxation_type(
    "ThermalRelaxationError",
    _thermal,
    _probability("pe"),
    RateRule("t1 and t2 above 0", lambda pe, t1, t2, tg: _broken_where((t1 <= 0) | (t2 <= 0))),
    RateRule("tg of at least 0", lambda pe, t1, t2, tg: tg / t2),
    RateRule("t2 of at most 2 t1", lambda pe, t1, t2, tg: _decay_margin(t1, t2)),
)
_RESET = _relaxation_type("Reset", lambda: (0.0, 1.0, 0.0))
_READOUT_ERROR = _relaxation_type(
    "ReadoutError", lambda p01, p10: (p01, p10, 0), _probability("p01"), _probability("p10", 1)
)


def _decay_margin(t1: Any, t2: Any) -> Any:
    """Relative to t2. Both times may be infinite, for a wire that does not relax."""
    xp = array_module((t1, t2))
    return xp.where(t2 <= 2 * t1, 0, 2 * t1 / t2 - 1)


def _build(channel: GateType, wires: LayerLike, option: Any = None, **rates: Rate) -> Gate:
    """A channel or a layer, each of whose rates is a scalar or has an entry a channel."""
    gate = channel.build(tuple(rates.values()), wires, option)
    _check_rates(gate, dict(zip(rates, gate.parameters)))
    return gate


def _check_rates(gate: Gate, rates: dict[str, Any]) -> None:
    """Traced rates are NaN here, which breaks no rule. They are checked when they run."""

    def on_host(rate: Any) -> Any:
        if type(rate) is tuple:
            return np.array([on_host(entry) for entry in rate])
        if is_traced(rate):
            return np.full(np.shape(rate), np.nan)
        if np.isnan(rate).any():
            raise ValueError(f"The rates of {gate.name} must be numbers, but one is NaN.")
        return np.asarray(rate, float)

    if len(gate) == 0:
        return
    values = {name: on_host(rate) for name, rate in rates.items()}
    ((noise, _),) = gate.form.factors(len(gate.form.layer[0]))
    assert isinstance(noise, Noise)
    slack = DECLARED_SLACK if noise.item else _ROUNDING
    for rule in noise.rules:
        with np.errstate(all="ignore"):
            is_broken = np.any(rule.margin(*values.values()) < -slack)
        if is_broken:
            given = ", ".join(f"{name}={rate}" for name, rate in rates.items())
            raise ValueError(f"{gate.name} needs {rule.text}, but got {given}.")


@_explains_calls
def BitFlip(p: Rate, wires: LayerLike) -> Gate:
    """Applies X with probability `p`.

    >>> qj.probs(qj.Circuit(1, [qj.BitFlip(0.25, 0)]))
    Array([0.75, 0.25], dtype=float32)
    """
    return _build(_BIT_FLIP, wires, p=p)


@_explains_calls
def PhaseFlip(p: Rate, wires: LayerLike) -> Gate:
    """Applies Z with probability `p`."""
    return _build(_PHASE_FLIP, wires, p=p)


@_explains_calls
def DepolarizingChannel(p: Rate, wires: LayerLike) -> Gate:
    """Applies each of X, Y and Z with probability `p / 3`. This p is 3/4 of Aer's."""
    return _build(_DEPOLARIZING, wires, p=p)


@_explains_calls
def AmplitudeDamping(p: Rate, wires: LayerLike) -> Gate:
    """Lets |1⟩ decay to |0⟩ with probability `p`."""
    return _build(_AMPLITUDE_DAMPING, wires, p=p)


@_explains_calls
def PhaseDamping(p: Rate, wires: LayerLike) -> Gate:
    """Scales the coherence between |0⟩ and |1⟩ by `√(1 - p)`."""
    return _build(_PHASE_DAMPING, wires, p=p)


@_explains_calls
def GeneralizedAmplitudeDamping(gamma: Rate, p: Rate, wires: LayerLike) -> Gate:
    """Damps by `gamma` towards the state that is |1⟩ with probability `p`."""
    return _build(_GENERALIZED_DAMPING, wires, gamma=gamma, p=p)


@_explains_calls
def ResetError(p0: Rate, p1: Rate, wires: LayerLike) -> Gate:
    """Resets to |0⟩ with probability `p0`, and to |1⟩ with `p1`."""
    return _build(_RESET_ERROR, wires, p0=p0, p1=p1)


@_explains_calls
def ThermalRelaxationError(pe: Rate, t1: Rate, t2: Rate, tg: Rate, wires: LayerLike) -> Gate:
    """Relaxes for the time `tg`, towards an excited population of `pe`.

    Populations decay with the time constant `t1`, and coherence with `t2`, which is at most `2 t1`.
    """
    return _build(_THERMAL, wires, pe=pe, t1=t1, t2=t2, tg=tg)


@_explains_calls
def Reset(wires: LayerLike) -> Gate:
    """Discards a wire's state, and puts it in |0⟩."""
    return _build(_RESET, wires)


def is_reset(gate: Gate) -> bool:
    return gate.form.type is _RESET


@_explains_calls
def ReadoutError(p01: Rate, p10: Rate, wires: LayerLike) -> Gate:
    """Measures Z, then turns 0 into 1 with probability `p01` and 1 into 0 with `p10`. Put it last.

    >>> qj.probs(qj.Circuit(1, [qj.X(0), qj.ReadoutError(0.0, 0.25, 0)]))
    Array([0.25, 0.75], dtype=float32)
    """
    return _build(_READOUT_ERROR, wires, p01=p01, p10=p10)


@_explains_calls
def PauliError(word: str, p: Rate, wires: LayerLike) -> Gate:
    """Applies `word`, which has one of I, X, Y, Z a wire, with probability `p`."""
    for own_wires in as_layer(wires, None, "PauliError")[0]:
        check_word(word, own_wires, "PauliError")
    return _build(_PAULI_ERROR, wires, word, p=p)


@_explains_calls
def PauliChannel(probabilities: ArrayLike | list[Any], wires: LayerLike) -> Gate:
    """Applies one word on k wires, drawn with the 4ᵏ `probabilities`.

    They are in the order of `itertools.product("IXYZ", repeat=k)`.

    >>> qj.expval(qj.Circuit(1, [qj.PauliChannel([0.5, 0.125, 0.125, 0.25], 0)]), qj.Z(0))
    Array(0.5, dtype=float32)
    """
    what = "probabilities of PauliChannel"
    table = frozen(as_reals(probabilities, what))
    gate = _with_table(_PAULI_CHANNEL, table, what, wires, lambda size: (size * size,))
    _check_rates(gate, {"probabilities": table})
    return gate


@_explains_calls
def Channel(kraus: ArrayLike | list[Any], wires: LayerLike) -> Gate:
    """`ρ ↦ Σ K ρ K†`, for Kraus operators of shape `(count, d, d)`.

    Concrete operators must preserve the trace. Traced ones are applied as they are.

    >>> measure = np.array([[[1, 0], [0, 0]], [[0, 0], [0, 1]]])
    >>> qj.expval(qj.Circuit(1, [qj.H(0), qj.Channel(measure, 0)]), qj.X(0))
    Array(0., dtype=float32)
    """
    what = "kraus of Channel"
    operators = frozen(as_numbers(kraus, what))
    if np.ndim(operators) < 3 or np.shape(operators)[-3] == 0:
        raise wrong_shape(operators, ("count", "d", "d"), what)
    count = np.shape(operators)[-3]
    gate = _with_table(_CHANNEL, operators, what, wires, lambda size: (count, size, size))
    if len(gate) and not is_traced(operators) and not keeps_trace(operators):
        raise ValueError(
            "kraus of Channel must preserve the trace, but the sum of K†K is not the identity. "
            "Scale each operator by the square root of its probability."
        )
    return gate


def _with_table(
    channel: GateType, table: Any, what: str, wires: LayerLike, shape_for: Callable[[int], Any]
) -> Gate:
    """A channel, or a layer whose channels share one table or take one each from a stack."""
    layer, is_layer = as_layer(wires, None, channel.name)
    item = shape_for(2)
    per_gate = is_layer and np.shape(table)[: -len(item)] == (len(layer),)
    if not is_layer and len(layer[0]) > 1 and np.shape(table) == item:
        raise ValueError(
            f"{what} on wires {layer[0]} must have shape {shape_for(2 ** len(layer[0]))}, but has "
            f"shape {item}. For a channel on each wire, pass [(wire,) for wire in wires]."
        )
    for width in set(map(len, layer)):
        item = shape_for(2**width)
        shape = (len(layer), *item) if per_gate else item
        check_shape(table, shape, f"{what} on {width} wires")
    # Whether the table keeps the trace is settled when it runs.
    option = False, item[0]
    form = Form(channel, layer, is_layer, (np.shape(table),), option, per_gate=per_gate)
    return Gate((table,), form)
