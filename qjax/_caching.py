"""How long compiled programs and plans are kept.

`jax.jit` keeps the programs of thousands of static arguments. A compiled gradient holds about 300
memory mappings, and Linux ends a process that asks for more than 65,530. So each static argument
here gets a jitted function of its own, and JAX frees its programs when that function is dropped.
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

# The mappings may be those of the caller's own programs, so the latest few functions always stay.
_ALWAYS_KEPT = 8
# Each shape and transformation compiles a program. A function that has so many is not spared.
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

    def get(self, key: Hashable, make: Callable[[], _Entry]) -> Callable[..., Any]:
        with self._lock:
            entry = self._entries.get(key)
            is_new = entry is None
            if entry is None:
                entry = self._entries[key] = make()
            entry.last_use = next(self._clock)
            self._latest = entry
            if is_new or self._has_compiled:
                self._evict()
            return entry.jitted

    def note_event(self, event: str, duration_secs: float, **details: Any) -> None:
        """Hears of each compile, as a gradient's programs are compiled after its call returns."""
        if event == _COMPILE_EVENT and (latest := self._latest):
            latest.programs += 1
            self._has_compiled = True

    def _evict(self) -> None:
        # Entries are not named here, since a name would keep their programs alive.
        oldest_first = sorted(self._entries.items(), key=lambda item: item[1].last_use)
        keys = [key for key, _ in oldest_first]
        crowded = [key for key, entry in oldest_first if entry.programs > _MANY_PROGRAMS]
        del oldest_first

        size = sum(entry.size for entry in self._entries.values())
        while len(keys) > _ALWAYS_KEPT and (len(keys) > MAX_FUNCTIONS or size > MAX_SIZE):
            size -= self._entries.pop(keys.pop(0)).size

        if self._has_compiled:
            self._has_compiled = False
            for key in keys[:-_ALWAYS_KEPT] + crowded:
                if count_mappings() <= MAX_MAPPINGS:
                    break
                self._entries.pop(key, None)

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
