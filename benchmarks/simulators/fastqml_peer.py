"""fastQML's fused layers under `torch.compile`, on the one circuit that it is written for."""

import numpy as np
import torch
from fastqml import gate_fusion as fusion


def prepare(workload, task):
    if workload.name != "tiny_vqc" or task != "gradient":
        raise NotImplementedError("it runs the gradient of tiny_vqc alone")
    n, place = workload.wires, (torch.device("cpu"), torch.float32)
    weights, data = map(torch.tensor, workload.inputs())
    weights.requires_grad_()
    edges = list(workload.blocks[0][2].wires)
    colours = fusion.compute_two_qubit_plans(edges, n, *place, commute_fn=fusion.cry_commute)
    (triple,) = fusion.compute_three_qubit_plans([(0, 1, 2)], n, *place)
    toffoli = fusion.build_toffoli_8x8(1, *place)
    signs = 1 - 2 * (np.arange(2**n)[:, None] >> np.arange(n)[::-1] & 1)
    eigenvalues = torch.tensor(signs @ [term[0] for term in workload.terms], dtype=torch.float32)

    @torch.compile
    def loss(weights):
        real = data.reshape(-1, *[2] * n)
        state = real, torch.zeros_like(real)
        for row in weights:
            state = fusion.apply_su2_layer(
                *state, *fusion.build_ry_rz_gates(row[:n], row[n : 2 * n])
            )
            for colour in colours:
                gates = fusion.build_cry_4x4(row[2 * n :].index_select(0, colour["k_idx"]))
                state = fusion.apply_disjoint_two_qubit_layer(*state, colour, *gates)
            state = fusion.apply_disjoint_three_qubit_layer(*state, triple, *toffoli)
        return ((state[0] ** 2 + state[1] ** 2).flatten(1) @ eigenvalues).mean()

    def call():
        value = loss(weights)
        return value.item(), torch.autograd.grad(value, weights)[0].numpy()

    return call
