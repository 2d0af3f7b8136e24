"""A circuit's runs applied to a state, and undone by the adjoint method.

`numbers` has the joined operands and a final 1, with a column for each of the state's, or just one.
"""

import numpy as np

from qjax._backends.general import programs
from qjax._backends.general.rows import CircuitRows
from qjax._backends.general.schedule import RowRun, Run
from qjax._backends.general.windows import WindowMatrices


def sweep_forward(
    rows: CircuitRows, runs: list[Run], numbers: np.ndarray, state: np.ndarray
) -> np.ndarray:
    for run in runs:
        if isinstance(run, RowRun):
            masks = rows.table["masks"][run.rows]
            state = programs.run_rows(masks, rows.factors(run.rows, numbers), state)
        else:
            page = WindowMatrices(rows, run.windows, numbers)
            state = programs.run_windows(page.moves, page.matrices, state)
    return state


def sweep_backward(
    rows: CircuitRows,
    runs: list[Run],
    numbers: np.ndarray,
    is_trained: np.ndarray,
    state: np.ndarray,
    dual: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """From the final ψ and λ: the initial λ, and the cotangent of each number by column.

    That of a number may be left as zero, unless its row `is_trained`.
    """
    totals = np.zeros((len(numbers), state.shape[1]), numbers.dtype)
    for run in reversed(runs):
        if isinstance(run, RowRun):
            chosen = run.rows[::-1]
            masks, sources = rows.table["masks"][chosen], rows.sources[chosen]
            factors = rows.inverse_factors(chosen, numbers)
            phases = rows.generator_phases(chosen) * is_trained[chosen]
            state, dual, slopes = programs.undo_rows(masks, factors, phases, state, dual)
            np.add.at(totals, sources, slopes)
        else:
            page = WindowMatrices(rows, run.windows, numbers)
            state, dual, products = programs.undo_windows(page.moves, page.matrices, state, dual)
            page.add_gradients(products, totals)
    return dual, totals
