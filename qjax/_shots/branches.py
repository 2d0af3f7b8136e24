"""Drawing the operands of one trajectory, and its weight.

A channel is `ρ ↦ Σ w A ρ A†`. A trajectory takes one branch with some chance q, and counts it
`w / q` times. With q held fixed, its mean is the exact result as a function of every parameter, and
so its derivative is unbiased too, provided that q is not zero where w changes. For that, the
branches of a rate that is differentiated have a *floor* under their chances.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.draws import draw_uniforms, pick, picked, quotient
from qjax._arrays.xla import take_rows
from qjax._circuit.noise import PauliNoise, Relaxation
from qjax._program.jumps import BRANCHES
from qjax._program.unravelling import Sites, Unravelling, flips_of

# The floors of a trajectory add up to this. A larger sum tries rare branches more often, but the
# variance of the weights grows as its exponential.
_SUM_OF_FLOORS = 0.5


class Drawn(NamedTuple):
    operands: list[Array]  # those that follow the noisy program's own
    weight: Array


def draw(
    unravelling: Unravelling,
    key: Array,
    operands: Sequence[Array],
    trained: frozenset[int],
    dtype: np.dtype,
) -> Drawn:
    """One trajectory's numbers. `trained` has the operands that a derivative is taken by."""
    _, paulis, relaxations, layers, kraus_jumps = unravelling
    all_sites = (*paulis, *relaxations)
    counts = [sites.addresses.shape[1] for sites in all_sites]
    are_trained = [not trained.isdisjoint(sites.operands) for sites in all_sites]
    share = _SUM_OF_FLOORS / max(1, sum(itertools.compress(counts, are_trained)))

    # Each call of the generator takes a while to compile, so one serves for all.
    sizes = [2 * layers.size, kraus_jumps, *counts]
    uniforms = draw_uniforms(key, (sum(sizes),), dtype)
    for_layers, for_kraus, *for_sites = lax.split(uniforms, sizes)

    angles, factors, weight = [], [], jnp.ones((), dtype)
    for sites, uniform, is_trained in zip(all_sites, for_sites, are_trained):
        rates, floors = _rates(sites, operands), share if is_trained else 0.0
        if isinstance(sites.noise, PauliNoise):
            found, weights = _pauli_angles(sites.noise, rates, uniform, floors)
            angles.append(found)
        else:
            assert isinstance(sites.noise, Relaxation)
            found, weights = _relaxation_factors(sites.noise, rates, uniform, floors)
            factors.append(found)
        weight *= weights.prod()

    idle = np.zeros((1, 2 * BRANCHES), dtype)
    idle[0, :2] = 1
    by_wire = take_rows(jnp.concatenate([idle, *factors]), layers + 1, unique=False)
    rows = jnp.concatenate([by_wire, for_layers.reshape(*layers.shape, 2)], axis=-1)
    return Drawn([rows, for_kraus, *angles], weight)


def _rates(sites: Sites, operands: Sequence[Array]) -> list[Array]:
    """Each of the channel's parameters, with a first axis of sites."""
    if not sites.operands:
        return []
    joined = jnp.concatenate([operands[i].reshape(-1, *sites.noise.item) for i in sites.operands])
    return [take_rows(joined, addresses, unique=False) for addresses in sites.addresses]


def _choose(weights: Array, chances: Array, uniform: Array) -> tuple[Array, Array]:
    """A branch for each site, from the first axis, and its weight over its chance."""
    chances = lax.stop_gradient(chances)
    ratios = quotient(weights, chances) * chances.sum(axis=0, keepdims=True)
    branch = pick(chances, uniform)
    return branch, picked(ratios, branch)


def _pauli_angles(
    noise: PauliNoise, rates: list[Array], uniform: Array, floors: float
) -> tuple[Array, Array]:
    """For each site, 1 for each flip that its word has and 0 for the others; and its weight."""
    probabilities = noise.probabilities(*rates).T
    words = noise.words or list(itertools.product("IXYZ", repeat=len(noise.bases)))
    chances = jnp.maximum(probabilities, floors / (len(words) - 1))
    branch, weights = _choose(probabilities, chances, uniform)

    # Up to a phase, Y is X times Z.
    flips = flips_of(noise)
    has_flip = [[word[position] in (letter, "Y") for position, letter in flips] for word in words]
    table = np.array(has_flip, uniform.dtype)
    return take_rows(jnp.asarray(table), branch, unique=False).ravel(), weights


def _relaxation_factors(
    noise: Relaxation, rates: list[Array], uniform: Array, floors: float
) -> tuple[Array, Array]:
    """For each site, its branches for a jump to choose from; and its weight.

    A jump applies `√w A`, whose derivative is infinite at w = 0. So under the floor w is held fixed
    there. Its change is a term of its own, `(w - fixed w) A ρ A†`, which is drawn here.
    """
    transitions = jnp.broadcast_to(noise.transitions(*rates), (len(uniform), 3))
    weights, operators = _branches(*transitions.astype(uniform.dtype).T)
    fixed, floor = lax.stop_gradient(weights), floors / BRANCHES
    is_rare = fixed <= floor
    roots = jnp.sqrt(jnp.where(is_rare, jnp.maximum(fixed, 0), weights))
    factors = jnp.where(is_rare, lax.stop_gradient(roots), roots)[:, None] * operators

    site_weights = 1 + 0 * weights[0]  # A rate that breaks a rule makes the result NaN.
    if floor:
        term_weights = jnp.concatenate([site_weights[None], weights - fixed])
        chances = jnp.concatenate([site_weights[None], jnp.where(is_rare, floor, 0 * fixed)])
        term, site_weights = _choose(term_weights, chances, uniform)
        is_alone = (term[None] == 1 + np.arange(BRANCHES)[:, None])[:, None]
        factors = jnp.where(term[None, None] == 0, factors, jnp.where(is_alone, operators, 0))
    return factors.reshape(2 * BRANCHES, -1).T, site_weights


def _branches(up: Array, down: Array, coherence: Array) -> tuple[Array, Array]:
    """The weight w of each branch, and what its operator A multiplies 0 and 1 by.

    The branches that keep the bit must multiply ρ's entries by `[[1 - up, c], [c, 1 - down]]`. They
    are that matrix's LDLᵀ factors, pivoted on the larger population, which are smooth in the rates.
    """
    one, zero, is_pivot_zero = jnp.ones_like(up), jnp.zeros_like(up), up <= down
    pivot = 1 - jnp.where(is_pivot_zero, up, down)
    other = 1 - jnp.where(is_pivot_zero, down, up)
    ratio = quotient(coherence, pivot)
    keeping = jnp.array([[one, ratio], [zero, one]])
    keeping = jnp.where(is_pivot_zero[None, None], keeping, keeping[:, ::-1])
    flipping = jnp.array([[one, zero], [zero, one]])
    weights = jnp.stack([pivot, other - coherence * ratio, up, down])
    return weights, jnp.concatenate([keeping, flipping])
