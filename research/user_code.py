"""Fingerprints of a user's strategy code, computed from its source files."""

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path
from types import FunctionType

from ..backtrader_adapter.user_classes import is_library_class
from ..core.rule import Rule
from ..core.sleeves import Sleeves
from ..strategies.policy import get_policy_file


def compute_code_digest(classes: Iterable[type], policy: object = None) -> str | None:
    """Hash the user-defined `classes` and the code they reference in the same or sibling files.

    Formatting, comments, docstrings and unreferenced definitions are ignored. Paper accounts store
    the digest, so its value must not change between releases.

    Args:
        policy: The parameter of the strategy `policy`. A function or a FILE.py is hashed too.
    """
    texts = [text for cls in list_user_classes(classes) for text in _collect_sources(cls)]
    if isinstance(policy, FunctionType):
        texts += _collect_sources(policy)
    elif (file := get_policy_file(policy)) and file.is_file():
        texts.append(_normalize_source(ast.parse(file.read_bytes())))
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16] if texts else None


def read_loaded_code(strategy: type) -> list[object] | None:
    """Return each user class's constants, and the source of the loaded modules in its directory.

    This covers more than `compute_code_digest`, for a cache that must never be stale. The result
    is None if a class has no source file.
    """
    code: list[object] = []
    for cls in list_user_classes([strategy]):
        file = _find_source_file(cls)
        if file is None or "<locals>" in cls.__qualname__:
            return None
        names = {vars(module).get("__file__") for module in list(sys.modules.values()) if module}
        files = sorted(Path(name) for name in names if name and Path(name).parent == file.parent)
        code.append([sibling_file.read_bytes() for sibling_file in files])
        attributes = vars(cls).items()
        code.append(
            {key: value for key, value in attributes if isinstance(value, int | float | str)}
        )
    return code


def list_user_classes(classes: Iterable[type]) -> list[type]:
    """Return the user-defined ones among `classes`, their `rule_class` and the bases of both."""
    roots = (root for cls in classes for root in (cls, getattr(cls, "rule_class", None)) if root)
    bases = dict.fromkeys(base for root in roots for base in root.__mro__[:-1])
    return [base for base in bases if not is_library_class(base)]


def list_sleeve_classes(rule: Rule) -> list[type]:
    """Return the strategy class of each sleeve of `rule`, if it has sleeves."""
    sleeves = rule.innermost.sleeves if isinstance(rule.innermost, Sleeves) else []
    return [sleeve.strategy_class for sleeve in sleeves if sleeve.strategy_class]


def _find_source_file(cls: type | FunctionType) -> Path | None:
    """Return the file that defines `cls`. A class from a notebook or from `type()` has none."""
    name = getattr(sys.modules.get(cls.__module__), "__file__", None)
    is_generated = cls.__module__.startswith("backtrader.")  # the module of the metaclass
    return Path(name) if name and Path(name).is_file() and not is_generated else None


def _collect_sources(cls: type | FunctionType) -> list[str]:
    if (file := _find_source_file(cls)) is None:
        return []
    module = sys.modules[cls.__module__]
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(cls)))
        statements = ast.parse(file.read_bytes()).body
    except OSError, TypeError, SyntaxError:
        return []
    reachable_nodes: list[ast.AST] = [definition]
    names, sibling_files = {cls.__name__}, set()
    for node in reachable_nodes:
        new_names = {item.id for item in ast.walk(node) if isinstance(item, ast.Name)} - names
        names |= new_names
        reachable_nodes += [item for item in statements if _get_defined_names(item) & new_names]
    for name in names - {cls.__name__}:
        source = getattr(inspect.getmodule(getattr(module, name, None)), "__file__", None)
        if source and Path(source).parent == file.parent and Path(source) != file:
            sibling_files.add(Path(source))
    sibling_files |= {
        sibling_file
        for node in reachable_nodes
        if isinstance(node, ast.ImportFrom)
        and (sibling_file := file.with_name(f"{node.module}.py")).is_file()
    }
    reachable_nodes += [
        ast.parse(item.read_bytes()) for item in sorted(sibling_files) if item.suffix == ".py"
    ]
    return sorted(
        _normalize_source(node) for node in reachable_nodes if not isinstance(node, ast.ImportFrom)
    )


def _get_defined_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.ImportFrom):
        return {alias.asname or alias.name for alias in statement.names}
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        name_nodes = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
        return {node.id for node in name_nodes if isinstance(node.ctx, ast.Store)}
    return set()


def _normalize_source(tree: ast.AST) -> str:
    """Return the source of `tree` without comments or docstrings. Modifies `tree`."""
    for node in ast.walk(tree):
        documentable_types = ast.Module | ast.ClassDef | ast.FunctionDef
        if isinstance(node, documentable_types) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree)
