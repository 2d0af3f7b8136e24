"""Changes of basis that turn a rotation into one that is cheaper to run.

With `RX(x) = H RZ(x) H`, a layer of per-sample rotations becomes one diagonal step. With
`RX(t) = S RY(-t) S†`, it goes in a real window. A wire's *frame* is the fixed gates that have been
applied to it for such a purpose. It keeps them until an operation needs others, so most cancel.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from qjax._circuit.actions import NO_BASIS, Constant, Rotation
from qjax._program.operations import AnyAction, Op
from qjax._program.real_gates import HADAMARD, is_real

_S_DAGGER = Rotation(((-math.pi / 2, "1"),), fixed=True)

# A frame is named by its gates, in time order.
_GATES = {"s": _S_DAGGER, "h": HADAMARD}
_INVERSES = {name: gate.inverted() for name, gate in _GATES.items()}
_FRAME_INTO_Z = {"X": "h", "Y": "sh"}

INTO_Z = {"X": HADAMARD, "Y": Constant.of(HADAMARD.target @ np.diag([1, -1j]))}


@functools.lru_cache(maxsize=1 << 12)
def diagonal_form(action: AnyAction) -> Rotation | None:
    """A rotation with Z for each X and Y, if a change of basis on one or two wires does that."""
    if type(action) is not Rotation or NO_BASIS in action.bases:
        return None
    if sum(basis in "XY" for basis in action.bases) not in (1, 2):
        return None
    terms = tuple((c, word.replace("X", "Z").replace("Y", "Z")) for c, word in action.terms)
    return Rotation(terms, action.fixed)


def in_frames(
    ops: Iterable[Op], is_made_diagonal: Callable[[Op], bool], is_made_real: Callable[[Op], bool]
) -> Iterator[Op]:
    """The same circuit, with the chosen rotations diagonal or real where they can be."""
    frames: dict[int, str] = {}
    for op in ops:
        action = op.action
        diagonal = diagonal_form(action) if is_made_diagonal(op) else None
        flips = type(action) is Rotation and not action.is_diagonal
        can_be_real = flips and is_made_real(op)
        if not (diagonal or can_be_real or frames):
            yield op
            continue

        held = [frames.pop(wire, "") for wire in op.wires]
        # S† commutes with whatever is diagonal on its wire.
        wanted = [
            "s" if frame.startswith("s") and basis in "IZ" else ""
            for frame, basis in zip(held, action.bases)
        ]
        if diagonal:
            action = diagonal
            wanted = list(map(_FRAME_INTO_Z.get, op.action.bases, wanted))
        elif flips:
            has_s = tuple(frame.startswith("s") for frame in held)
            action, wanted = _in_s_frames(action, has_s, can_be_real)

        for wire, old, new in zip(op.wires, held, wanted):
            yield from _change_frame(wire, old, new)
            if new:
                frames[wire] = new
        yield op._replace(action=action)
    for wire, frame in frames.items():
        yield from _change_frame(wire, frame, "")


def _change_frame(wire: int, old: str, new: str) -> Iterator[Op]:
    while old and new and old[0] == new[0]:
        old, new = old[1:], new[1:]
    for name in reversed(old):
        yield Op(_INVERSES[name], (wire,))
    for name in new:
        yield Op(_GATES[name], (wire,))


@functools.lru_cache(maxsize=1 << 12)
def _in_s_frames(
    action: Rotation, has_s: tuple[bool, ...], must_be_real: bool
) -> tuple[Rotation, list[str]]:
    """A rotation and its wires' frames, which differ from `has_s` on at most one wire."""
    frames = ["s" if flag else "" for flag in has_s]
    if must_be_real and not is_real(_after_s_dagger(action, frames)):
        _, word = action.terms[0]
        flipped = max(word.rfind("X"), word.rfind("Y"))
        frames[flipped] = "" if frames[flipped] else "s"
    return _after_s_dagger(action, frames), frames


def _after_s_dagger(action: Rotation, frames: list[str]) -> Rotation:
    """S† takes X to -Y, and Y to X."""
    terms = []
    for speed, word in action.terms:
        letters = list(word)
        for position, letter in enumerate(word):
            if frames[position] and letter in "XY":
                letters[position] = "Y" if letter == "X" else "X"
                speed = -speed if letter == "X" else speed
        terms.append((speed, "".join(letters)))
    return Rotation(tuple(terms), action.fixed)
