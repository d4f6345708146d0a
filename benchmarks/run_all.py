"""Run every benchmark in turn and print Markdown. Arguments go to replay.py."""

import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

SCRIPTS = (
    "headline",
    "replay",
    "rivals",
    "closed_loop",
    "portfolios",
    "constraints",
    "ranking",
    "accounts",
    "after_costs",
    "own_cerebro",
    "seeds",
    "environments",
    "eiie_steps",
    "loading",
    "sweep",
    "paper_step",
    "commands",
    "extras",
    "large_summary",
    "matrix --array-only --sizes 30x5000 500x5000 --limit 60",
)
PACKAGES = ("backtrader", "numpy", "numba", "pandas", "universal-portfolios", "bt")


def main() -> None:
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(", ".join(f"{package} {version(package)}" for package in PACKAGES))
    for script in SCRIPTS:
        print(f"\n## {script}", flush=True)
        name, *arguments = script.split()
        arguments += sys.argv[1:] if name == "replay" else []
        subprocess.run(
            [sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments], check=True
        )


if __name__ == "__main__":
    main()
