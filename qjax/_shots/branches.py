"""Drawing the operands of one trajectory, and its weight.

A channel is `ρ ↦ Σ w A ρ A†`. A trajectory takes one branch with some chance q, and counts it
`w / q` times. With q held fixed, its mean is the exact result as a function of every parameter, and
so its derivative is unbiased too, provided that q is not zero where w changes. For that, the
branches of a rate that is differentiated have a *floor* under their chances.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.draws import draw_uniforms, pick, picked, quotient
from qjax._arrays.xla import take_rows
from qjax._circuit.noise import PauliNoise, Relaxation
from qjax._program.jumps import BRANCHES
from qjax._program.pauli_frame import flips_in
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
    _, paulis, relaxations, parity_terms, layers = unravelling
    num_parities, _, kraus_jumps = (operand.num_items for operand in unravelling.drawn)
    all_sites = (*paulis, *relaxations)
    counts = [sites.addresses.shape[1] for sites in all_sites]
    are_trained = [not trained.isdisjoint(sites.operands) for sites in all_sites]
    share = _SUM_OF_FLOORS / max(1, sum(itertools.compress(counts, are_trained)))

    # Each call of the generator takes a while to compile, so one serves for all.
    sizes = [2 * layers[..., 0].size, kraus_jumps, *counts]
    uniforms = draw_uniforms(key, (sum(sizes),), dtype)
    for_layers, for_kraus, *for_sites = lax.split(uniforms, sizes)

    idle = np.zeros((1, BRANCHES, 2), dtype)
    idle[0, 0] = 1
    bits, factors, weight = [], [jnp.asarray(idle)], jnp.ones((), dtype)
    for sites, uniform, is_trained in zip(all_sites, for_sites, are_trained):
        rates, floors = _rates(sites, operands), share if is_trained else 0.0
        if isinstance(sites.noise, PauliNoise):
            found, weights = _pauli_bits(sites.noise, rates, uniform, floors)
            bits.append(found)
        else:
            assert isinstance(sites.noise, Relaxation)
            found, weights = _relaxation_factors(sites.noise, rates, uniform, floors)
            factors.append(found)
        weight *= weights.prod()

    parities = np.zeros(num_parities, dtype)
    if len(parity_terms):
        terms = take_rows(jnp.concatenate(bits), parity_terms[:, 1], unique=False)
        parities = jax.ops.segment_sum(terms, parity_terms[:, 0], num_parities) % 2
    rows = _layer_rows(layers, jnp.concatenate(factors), parities, for_layers)
    return Drawn([jnp.asarray(parities), rows, for_kraus], weight)


def _layer_rows(layers: np.ndarray, factors: Array, parities: Any, uniforms: Array) -> Array:
    """Each wire's row of each layer, with the Pauli errors just before it multiplied in."""
    sites, x_parities, z_parities = layers.reshape(-1, 3).T
    x, z = (take_rows(parities, each, unique=False)[:, None] for each in (x_parities, z_parities))
    of_zero, of_one = jnp.unstack(take_rows(factors, sites, unique=False), axis=-1)
    of_zero, of_one = jnp.where(x == 1, of_one, of_zero), jnp.where(x == 1, of_zero, of_one)
    pairs = jnp.stack([of_zero, (1 - 2 * z) * of_one], axis=-1)
    return jnp.concatenate([lax.collapse(pairs, 1), x, uniforms.reshape(-1, 2)], axis=1)


def _rates(sites: Sites, operands: Sequence[Array]) -> list[Array]:
    """Each of the channel's parameters, with a first axis of sites."""
    if not sites.operands:
        return []
    joined = jnp.concatenate([operands[i].reshape(-1, *sites.noise.item) for i in sites.operands])
    return [take_rows(joined, addresses, unique=False) for addresses in sites.addresses]


def _choose(weights: Array, chances: Array, uniform: Array) -> tuple[Array, Array]:
    """A branch for each site, from the first axis, and its weight over its chance.

    The weights are taken to sum to 1, as their rounding would add up over many sites.
    """
    chances, total = lax.stop_gradient((chances, weights.sum(axis=0)))
    branch = pick(chances, uniform)
    return branch, picked(quotient(weights, chances), branch) * (chances.sum(axis=0) / total)


def _pauli_bits(
    noise: PauliNoise, rates: list[Array], uniform: Array, floors: float
) -> tuple[Array, Array]:
    """For each flip and site, 1 if the site's word has that flip; and each site's weight."""
    probabilities = noise.probabilities(*rates).T
    words = noise.words or list(itertools.product("IXYZ", repeat=len(noise.bases)))
    chances = jnp.maximum(probabilities, floors / (len(words) - 1))
    branch, weights = _choose(probabilities, chances, uniform)
    if not noise.keeps_trace:
        weights *= lax.stop_gradient(probabilities.sum(axis=0))

    table = [[flip in flips_in("".join(word)) for flip in flips_of(noise)] for word in words]
    bits = take_rows(jnp.array(table, uniform.dtype), branch, unique=False)
    return bits.T.ravel(), weights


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
    return jnp.moveaxis(factors, -1, 0), site_weights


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
