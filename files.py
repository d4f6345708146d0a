"""Atomic writes of output files, and validation of output paths."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from uuid import uuid4

from .errors import SettingError

_staged_files: ContextVar[dict[Path, Path] | None] = ContextVar("staged_files", default=None)
"""Within `atomic_writes`, the temporary path of each finished file, by target."""


@contextmanager
def atomic_writes() -> Iterator[dict[Path, Path]]:
    """Defer every `atomic_write` in the block, so that all targets are replaced or none is."""
    if (staged := _staged_files.get()) is not None:
        yield staged
        return
    staged = {}
    try:
        with _staged_files.set(staged):
            yield staged
        _replace_targets(staged)
    finally:
        for temporary_path in staged.values():
            temporary_path.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` only if the block succeeds.

    Missing directories are created. A replaced file keeps its permissions and any link to it.
    """
    target = Path(path).expanduser().resolve()
    temporary_path = _make_temporary_path(target)
    with atomic_writes() as staged, _translate_os_errors(path):
        _check_regular_file(target)
        if target in staged:
            raise OSError("another output has the same path")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.touch()
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        except BaseException:
            temporary_path.unlink(missing_ok=True)
            raise
        staged[target] = temporary_path


def _make_temporary_path(target: Path) -> Path:
    return target.with_name(f".{uuid4().hex}.tmp")


def _replace_targets(staged: dict[Path, Path]) -> None:
    """Move each temporary file onto its target, and undo the earlier moves if one fails."""
    backups = []
    with ExitStack() as rollback:
        for index, (target, temporary_path) in enumerate(staged.items(), 1):
            with _translate_os_errors(target):
                _check_regular_file(target)
                if not target.exists():
                    rollback.callback(target.unlink, missing_ok=True)
                elif index < len(staged):  # the last move is atomic, and needs no rollback
                    backups.append(target.replace(_make_temporary_path(target)))
                    rollback.callback(backups[-1].replace, target)
                temporary_path.replace(target)
        rollback.pop_all()
    for backup in backups:
        backup.unlink()


def resolve_paths(*paths: str | os.PathLike[str]) -> tuple[Path, ...]:
    """Return `paths` as absolute paths, which stay valid if the working directory changes."""
    return tuple(Path(path).expanduser().absolute() for path in paths)


def check_writable(
    path: str | os.PathLike[str], *, is_directory: bool = False, inputs: Iterable[Path] = ()
) -> None:
    """Raise `SettingError` if the output `path` cannot be written. Creates nothing.

    Args:
        is_directory: `path` is an output directory, not a file.
        inputs: Paths that the run reads. `path` must not be one of them, or a CSV file in one of
            these directories, which a later run would read as prices.
    """
    target = Path(path).expanduser().resolve()
    with _translate_os_errors(path):
        for input_path in inputs:
            if _is_same_file(target, input_path):
                kind = "directory" if is_directory else "file"
                raise OSError(f"it is an input, the {kind} {input_path}")
            if target.suffix.lower() == ".csv" and _is_same_file(target.parent, input_path):
                raise OSError(f"it would be read as prices, like every table in {input_path}")
        if not is_directory:
            _check_regular_file(target)
            target = target.parent
        existing_ancestor = next(
            ancestor for ancestor in (target, *target.parents) if ancestor.exists()
        )
        if not existing_ancestor.is_dir():
            raise OSError(f"{existing_ancestor} is not a directory")
        tempfile.TemporaryFile(dir=existing_ancestor).close()


def _is_same_file(path: Path, other_path: Path) -> bool:
    """Return whether both paths exist and are the same file, through links or letter case."""
    return path.exists() and other_path.exists() and path.samefile(other_path)


def _check_regular_file(target: Path) -> None:
    if target.is_dir():
        raise OSError("it is a directory")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise OSError("it is read-only or not a regular file")


@contextmanager
def _translate_os_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Convert an `OSError` raised in the block to a `SettingError` that names `path`."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise SettingError(f"Cannot write {path}: {reason}. Choose another path.") from error
