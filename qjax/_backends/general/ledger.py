"""When a structure has run often enough to repay compiling it.

It is compiled once its runs so far have cost as much as compiling would. Whatever comes after, that
takes at most twice the time of the better choice. The costs come from a model and not from a clock,
so a program behaves the same on every run.
"""

import threading

from jax.extend.backend import register_backend_cache

# These were fitted to timings on two cores of an AMD Zen 3. Only their ratios matter.
SWEEP = 3e-4  # seconds for the Python around a sweep, beyond what a compiled program has
BACKWARD_FACTOR = 2.2  # A backward sweep undoes ψ and λ, and takes the gradient.
_MOST_ACCOUNTS = 4096


def making_time(rows: int) -> float:
    """Of writing a program as rows, which a compiled one never needs."""
    return 3e-6 * rows


def rows_time(rows: int, num_sparse: int, amplitudes: int) -> float:
    """Of a run of rows, forward. `amplitudes` counts those of every column."""
    passes = rows - 0.75 * num_sparse  # A sparse row takes a quarter of a pass.
    return 1e-4 + 1e-6 * rows + 2e-9 * passes * amplitudes


def windows_time(windows: int, rows: int, amplitudes: int) -> float:
    """Of a page of windows, forward. Most of the fixed time is the host's, for their matrices."""
    return 3e-4 + 5e-6 * rows + windows * (3e-5 + 1.4e-9 * amplitudes)


def words_time(calls: int, passes: int, amplitudes: int) -> float:
    return 1e-4 * calls + passes * (3e-6 + 2e-9 * amplitudes)


def compile_time(operations: int, is_backward: bool) -> float:
    """Most of it is XLA's, which a long circuit does not add to. The rest is planning.

    A loop's body is planned once, so its `operations` count once.
    """
    return (1.5 if is_backward else 0.65) + 5e-5 * operations


class Ledger:
    """For each recent job, by its hash, what its runs have cost and what compiling it would."""

    def __init__(self) -> None:
        self._accounts: dict[int, tuple[float, float]] = {}
        self._lock = threading.Lock()

    def is_repaid(self, account: int) -> bool:
        with self._lock:
            spent, price = self._touch(account)
        return spent > price

    def charge(self, account: int, seconds: float, price: float) -> None:
        """Records a sweep. The price is the highest yet, which is a gradient's if it takes one."""
        with self._lock:
            spent, earlier_price = self._touch(account)
            self._accounts[account] = spent + seconds, max(price, earlier_price)

    def _touch(self, account: int) -> tuple[float, float]:
        """An account, moved to the end of the dict, so that the first is the longest unused."""
        found = self._accounts[account] = self._accounts.pop(account, (0.0, 0.0))
        if len(self._accounts) > _MOST_ACCOUNTS:
            del self._accounts[next(iter(self._accounts))]
        return found

    def cache_clear(self) -> None:
        """What `jax.clear_caches` calls."""
        with self._lock:
            self._accounts.clear()


LEDGER = Ledger()
register_backend_cache(LEDGER, "qjax's counts of runs")
