"""Fails if a crate in `Cargo.lock` has no licence that lets us ship it under Apache-2.0.

Every crate is checked, those for tests and for other platforms too. The fuzzer has a lock file of its own, and is not
shipped.
"""

import json
import re
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path

# None of these puts a condition on our own code. An exception is part of a licence's name.
ALLOWED = {
    "0BSD",
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "CDLA-Permissive-2.0",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Zlib",
}

TOKEN = re.compile(r"[()]|[^\s()]+")


def is_allowed(expression: str) -> bool:
    """Evaluates an SPDX expression, and raises ValueError if it is malformed.

    WITH binds tighter than AND, and AND tighter than OR. Older crates write `/` for OR.
    """
    tokens: deque[str] = deque(TOKEN.findall(expression.replace("/", " OR ")))

    def take(token: str) -> bool:
        if not tokens or tokens[0] != token:
            return False
        tokens.popleft()
        return True

    def name() -> str:
        if not tokens or tokens[0] in ("(", ")", "AND", "OR", "WITH"):
            raise ValueError("a licence's name is missing")
        return tokens.popleft()

    def one() -> bool:
        if take("("):
            inside = any_of()
            if not take(")"):
                raise ValueError("a bracket is not closed")
            return inside
        licence = name()
        if take("WITH"):
            licence += f" WITH {name()}"
        return licence in ALLOWED

    # These two gather a list first, because every operand has to be read even when the answer is already known.
    def all_of() -> bool:
        operands = [one()]
        while take("AND"):
            operands.append(one())
        return all(operands)

    def any_of() -> bool:
        operands = [all_of()]
        while take("OR"):
            operands.append(all_of())
        return any(operands)

    answer = any_of()
    if tokens:
        raise ValueError(f"{tokens[0]!r} is out of place")
    return answer


def fault_of(expression: str | None) -> str | None:
    if not expression:
        return "names no licence"
    try:
        return None if is_allowed(expression) else f"is under {expression!r}, which tests/licences.py does not allow"
    except ValueError as error:
        return f"has the licence {expression!r}, which is no SPDX expression: {error}"


def check_the_check() -> None:
    good = [
        "MIT",
        "MIT/GPL-3.0-only",
        "GPL-3.0-only OR MIT",
        "(MIT OR GPL-3.0-only) AND ISC",
        "MIT OR ISC AND GPL-3.0-only",
        "GPL-3.0-only AND ISC OR MIT",
        "Apache-2.0 WITH LLVM-exception AND MIT",
    ]
    bad = [
        None,
        "GPL-3.0-only",
        "MIT AND GPL-3.0-only",
        "(MIT OR ISC) AND GPL-3.0-only",
        "Apache-2.0 WITH Commons-Clause",
        "MIT GPL-3.0-only",
        "MIT OR",
        "(MIT",
        "MIT)",
    ]
    for expression in [*good, *bad]:
        if (fault_of(expression) is None) != (expression in good):
            sys.exit(f"the check of licences is wrong about {expression!r}")


def faults(root: Path) -> Iterator[str]:
    command = ["cargo", "metadata", "--quiet", "--locked", "--all-features", "--format-version=1"]
    metadata = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, check=False)
    if metadata.returncode != 0:
        sys.exit("cargo cannot list the crates, so their licences were not checked")
    for crate in json.loads(metadata.stdout)["packages"]:
        if fault := fault_of(crate["license"]):
            yield f"{crate['name']} {crate['version']} {fault}"


if __name__ == "__main__":
    check_the_check()
    sys.exit("\n".join(faults(Path(__file__).parent.parent)) or None)
