"""Compilation and disk caching of numerical kernels."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys
from numba.extending import register_jitable
from numpy.typing import NDArray
lazy from filelock import FileLock

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
Times = NDArray[np.datetime64]


# Reordered sums vectorise. NaN and infinity keep their meaning, unlike under full fastmath.
FASTMATH_FLAGS = {"reassoc", "nsz", "contract"}
# For functions called in hot loops. They do not allocate, so they need no reference counts.
NOINLINE_OPTIONS: Any = {"error_model": "numpy", "fastmath": FASTMATH_FLAGS, "_nrt": False}
INLINE_OPTIONS: Any = NOINLINE_OPTIONS | {"forceinline": True}

LOCK_TIMEOUT_SECONDS = 5
PACKAGE = Path(__file__).parent
KERNEL_DIRECTORIES = ("core", "strategies")


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use and cache on disk. Arithmetic runs in the order written."""
    return _compile(function)


def vector_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile like `kernel`, but allow reordered sums: several times faster over many assets."""
    return _compile(function, fastmath=FASTMATH_FLAGS)


def allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `vector_kernel` that may allocate even if the kernel that calls it does not."""
    return _compile(function, fastmath=FASTMATH_FLAGS, _nrt=True)


def jit_noinline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `vector_kernel` that does not allocate, and is too large to inline."""
    return _compile(function, **NOINLINE_OPTIONS)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `vector_kernel` that does not allocate, and inline it into calling kernels."""
    return _compile(function, **INLINE_OPTIONS)


def python_or_inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Keep `function` as Python, and inline it in kernels. Compiles faster than `jit_inline`."""
    return register_jitable(**INLINE_OPTIONS)(function)


def with_fixed_types[Function: Callable[..., Any]](compiled: Function) -> Function:
    """Wrap `compiled` to skip type dispatch. An argument's class must determine its numba type.

    numba takes ten times as long to find the type of a nested tuple as to make the call.
    """
    entries: dict[tuple[type, ...], Any] = {}

    def call(*arguments: Any) -> Any:
        if (entry := entries.get(classes := tuple(map(type, arguments)))) is None:
            signature = tuple(map(numba.typeof, arguments))
            entry = entries[classes] = cast(Any, compiled).compile(signature)
        return entry(*arguments)

    return cast(Function, compiled if numba.config.DISABLE_JIT else call)  # type: ignore[attr-defined]


def has_cache_miss() -> bool:
    """Return whether this process has had a cache miss, which makes further misses likely."""
    return _SourceKeyedCache.has_missed


def compute_source_digest(*directories: str) -> str:
    """Return a digest of this file and the package's `directories`, as currently on disk."""
    files = sorted(file for name in directories for file in (PACKAGE / name).rglob("*.py"))
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, [Path(__file__), *files]))).hexdigest()


_DIGEST_AT_IMPORT = compute_source_digest(*KERNEL_DIRECTORIES)


def _compile[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    default_options: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(**default_options | options)(function)
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    with suppress(RuntimeError, OSError):  # no writable directory: compile in each process
        compiled._cache = _SourceKeyedCache(function)  # type: ignore[no-untyped-call]
    return cast(Function, compiled)


class _SourceKeyedCache(FunctionCache):
    """A disk cache whose key includes the package's source and the user code that a kernel uses.

    numba's own key covers only a kernel's file, and would keep the old code of a changed callee.
    A corrupt or unwritable cache causes recompilation, not an error.
    """

    has_missed = False

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # numba would first import all that compiling needs, which takes 0.4 s.
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        _SourceKeyedCache.has_missed = True
        with suppress(Exception):
            # After an edit, modules imported late may be newer than the key.
            if compute_source_digest(*KERNEL_DIRECTORIES) == _DIGEST_AT_IMPORT:
                # Two processes could otherwise give different code the same file name.
                with FileLock(Path(self.cache_path, "numba.lock"), timeout=LOCK_TIMEOUT_SECONDS):
                    super().save_overload(sig, data)  # type: ignore[no-untyped-call]

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        user_code = repr(list(_iterate_user_code(self._py_func, set()))).encode()
        return (
            *super()._index_key(sig, codegen),  # type: ignore[no-untyped-call]
            _DIGEST_AT_IMPORT,
            hashlib.sha256(user_code).digest(),
        )


def _iterate_user_code(function: FunctionType, visited: set[FunctionType]) -> Iterator[Any]:
    """Yield the in-memory code and constants that a kernel outside the package depends on.

    numba compiles these objects, which can differ from the source files, so no source is read.
    """
    if function in visited or function.__module__.startswith(f"{__package__}."):
        return
    visited.add(function)
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    code_objects = [function.__code__]
    for code in code_objects:  # grows by each nested function
        code_objects += [value for value in code.co_consts if isinstance(value, CodeType)]
        yield code.co_code, code.co_names, list(filter(_is_constant, code.co_consts))
        for value in map(function.__globals__.get, code.co_names):
            module = vars(value) if isinstance(value, ModuleType) else {}
            values += [value, *map(module.get, code.co_names)]
    for value in values:
        if isinstance(callee := getattr(value, "py_func", value), FunctionType):
            yield from _iterate_user_code(callee, visited)
        elif _is_constant(value):
            yield value.tobytes() if isinstance(value, np.ndarray) else value


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str | np.number | np.ndarray)
