"""Prints a pip constraints file that holds each dependency in pyproject.toml at its lower bound, for `make oldest`.

The pins are exact, so pip fails if a bound names no release, or if two bounds cannot be installed together. A resolver
that merely prefers low versions would move up without a word, and the bound would go untested.
"""

import tomllib
from itertools import chain
from pathlib import Path


def pins(project):
    """The tools in the `dev` extra are left free, since users do not install them."""
    extras = [listed for name, listed in project["optional-dependencies"].items() if name not in ("all", "dev")]
    requirements = list(chain(project["dependencies"], *extras))
    if unbounded := [requirement for requirement in requirements if ">=" not in requirement.partition(";")[0]]:
        raise SystemExit(f"pyproject.toml gives no lower bound for {', '.join(unbounded)}. Add one with >=.")
    # Only the first >= changes, since an environment marker may hold another.
    return [requirement.replace(">=", "==", 1) for requirement in requirements]


if __name__ == "__main__":
    pyproject = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))
    print(*pins(pyproject["project"]), sep="\n")
