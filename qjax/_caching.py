"""How long compiled programs and plans are kept.

`jax.jit` keeps the programs of thousands of static arguments. A compiled gradient holds about 300
memory mappings, and Linux ends a process that asks for more than 65,530. So each static argument
here gets a jitted function of its own, and JAX frees its programs when that function is dropped.

The function that has waited longest for a call goes first. The latest few are spared, unless the
process's mappings pass a second limit, and then they go too, down to the one that is being called.
"""

import functools
import itertools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax.extend.backend import register_backend_cache

MAX_FUNCTIONS = 256
MAX_MAPPINGS = 15_000  # of the whole process
MAX_SIZE = 500_000  # gates and words in all, each of which takes about a kilobyte to plan

# The mappings may be those of the caller's own programs, so the latest few functions stay until the
# process has so many more.
_LATEST = 8
_SPARE_MAPPINGS = 3_000
# Each shape and transformation compiles a program. Even the function in use goes if it has so many.
_MANY_PROGRAMS = 32

_MAPPINGS = Path("/proc/self/maps")
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


def count_mappings() -> int:
    """The memory mappings of this process, or 0 on a system that does not list them."""
    return _MAPPINGS.read_bytes().count(b"\n") if _MAPPINGS.exists() else 0


@dataclass
class _Entry:
    jitted: Callable[..., Any]
    size: int
    last_use: int = 0
    programs: int = 0  # compiled while this was the latest function called


class _JittedFunctions:
    """Jitted functions by key. Past a limit, the one that has waited longest for a call goes."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._lock = threading.RLock()
        self._clock = itertools.count()
        self._latest: _Entry | None = None
        self._has_compiled = False
        self._others_mappings = 0

    def get(self, key: Hashable, make: Callable[[], _Entry]) -> Callable[..., Any]:
        with self._lock:
            count = len(self._entries)
            jitted = self._use(key, make)
            if len(self._entries) == count and not self._has_compiled:
                return jitted
            # This function may go too, and any reference to it would keep its programs alive.
            jitted = self._latest = None
            self._evict()
            return self._use(key, make)

    def _use(self, key: Hashable, make: Callable[[], _Entry]) -> Callable[..., Any]:
        entry = self._entries.get(key)
        if entry is None:
            entry = self._entries[key] = make()
        entry.last_use = next(self._clock)
        self._latest = entry
        return entry.jitted

    def note_event(self, event: str, duration_secs: float, **details: Any) -> None:
        """Hears of each compile, as a gradient's programs are compiled after its call returns."""
        if event == _COMPILE_EVENT and (latest := self._latest):
            latest.programs += 1
            self._has_compiled = True

    def _evict(self) -> None:
        # Only keys are named here, since a name for an entry would keep its programs alive.
        by_use = sorted((entry.last_use, key) for key, entry in self._entries.items())
        keys = [key for _, key in by_use]
        size = sum(entry.size for entry in self._entries.values())
        while len(keys) > _LATEST and (len(keys) > MAX_FUNCTIONS or size > MAX_SIZE):
            size -= self._entries.pop(keys.pop(0)).size
        if not self._has_compiled:
            return

        self._has_compiled = False
        if self._drop_until(MAX_MAPPINGS, keys[:-_LATEST]):
            self._others_mappings = 0
            return
        is_crowded = self._entries[keys[-1]].programs > _MANY_PROGRAMS
        limit = max(MAX_MAPPINGS, self._others_mappings) + _SPARE_MAPPINGS
        latest = keys[-_LATEST:] if is_crowded else keys[-_LATEST:-1]
        if not self._drop_until(limit, latest):
            # The rest are not ours to free, and compiling ours over and over would not help.
            self._others_mappings = count_mappings()

    def _drop_until(self, limit: int, keys: list[Hashable]) -> bool:
        """Drops entries until the process has at most `limit` mappings, and says if it has."""
        for key in keys:
            if count_mappings() <= limit:
                return True
            del self._entries[key]
        return count_mappings() <= limit

    def cache_clear(self) -> None:
        """What `jax.clear_caches` calls."""
        with self._lock:
            self._entries.clear()
            self._latest = None


_functions = _JittedFunctions()
register_backend_cache(_functions, "qjax's jitted functions")
jax.monitoring.register_event_duration_secs_listener(_functions.note_event)


def bounded_jit(
    *static_argnums: int, size: Callable[..., int] = lambda *static: 0
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """As `jax.jit`, for positional arguments, with programs that are freed when they go unused.

    `size` takes the static arguments, and counts the gates and words that they hold.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        def make_entry(static: tuple[Any, ...]) -> _Entry:
            def specialised(*traced: Any) -> Any:
                arguments = list(traced)
                for position, value in zip(static_argnums, static):
                    arguments.insert(position, value)
                return function(*arguments)

            specialised.__name__ = function.__name__
            return _Entry(jax.jit(specialised), size(*static))

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            static = tuple(arguments[position] for position in static_argnums)
            traced = [value for i, value in enumerate(arguments) if i not in static_argnums]
            return _functions.get((function, static), lambda: make_entry(static))(*traced)

        return call

    return decorate


def kept_with_first_argument(function: Function) -> Function:
    """Remembers results on the first argument, so that they are freed together with it."""

    @functools.wraps(function)
    def remembering(owner: Any, *arguments: Hashable) -> Any:
        results = vars(owner).setdefault("_results", {})
        key = (function, *arguments)
        if key not in results:
            results[key] = function(owner, *arguments)
        return results[key]

    return remembering  # type: ignore
