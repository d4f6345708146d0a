"""Resolving the relative paths in an option's text against a directory."""

import os
import re

lazy from ..feeds import BUNDLED

PATH_METAVAR = re.compile(r"(?:(?:NAME|FILE|DIR|PATH)(?:\.\w+|\.\.\.)?\|?)+")
LEADING_NAME = re.compile(r"(?:^|(?<=,))\s*([^,:]+)")
"""The start of each item of a list, such as FILE.py in FILE.py:Class."""


def resolve_option_paths(text: str, directory: str, metavar: str = "") -> str:
    """Return `text` with each relative path in it joined to `directory`.

    Args:
        metavar: The option's placeholder. FILE, DIR and PATH say that `text` is a path, unless
            NAME allows a bundled data set, and a final ",..." that it is a list of them. In other
            text, a name is a path only if it has a dot or a slash, and exists.
    """
    if metavar.endswith(",..."):
        items = (item.strip() for item in text.split(","))
        return ",".join(resolve_option_paths(item, directory, metavar[:-4]) for item in items)
    if text and metavar != "NAME" and PATH_METAVAR.fullmatch(metavar):
        is_bundled = "NAME" in metavar and text.lower() in BUNDLED
        return text if is_bundled else _join_path(directory, text)
    if _is_existing_path(directory, text):
        return _join_path(directory, text)
    return LEADING_NAME.sub(
        lambda match: (
            _join_path(directory, match[1]) if _is_existing_path(directory, match[1]) else match[0]
        ),
        text,
    )


def _is_existing_path(directory: str, text: str) -> bool:
    # A file in the working directory counts too, so that it never replaces a missing one.
    paths = _join_path(directory, text), text
    return bool(re.search(r"[./\\]", text)) and any(map(os.path.exists, paths))


def _join_path(directory: str, text: str) -> str:
    return os.path.join(directory, os.path.expanduser(text))
