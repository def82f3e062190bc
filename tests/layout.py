"""Fails if modules of one crate import each other in a circle, or if `core/src` has too many loose files.

Both files and folders count. A name that a module only passes on (`pub use`) counts where it is defined. Unit tests
and the `tests` folder are left out.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

MOST_LOOSE_FILES = 6

Module = tuple[str, ...]
Graph = dict[Module, set[Module]]

NOT_CODE = re.compile(r'//[^\n]*|r(#+)".*?"\1|\'(?:\\.|[^\\\'])\'|"(?:\\.|[^\\"])*"', re.DOTALL)
USE = re.compile(r"(pub(?:\([^)]*\))? )?\buse ([^;]+);")


def code_of(text: str) -> str:
    return NOT_CODE.sub("", re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", text)[0])


def paths_of(tree: str) -> Iterator[tuple[Module, str]]:
    """Each path of a `use` tree, with the name that it gets."""
    stack: list[Module] = [()]
    for text, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        written, _, alias = text.strip().partition(" as ")
        path = stack[-1] + tuple(part for part in written.split("::") if part and part != "self")
        if mark == "{":
            stack.append(path)
        elif written:
            yield path, alias or path[-1]
        if mark == "}":
            stack.pop()


class Crate:
    def __init__(self, files: dict[str, str]) -> None:
        """`files` has the text of each path below `src`."""
        self.code: dict[Module, str] = {}
        for name, text in files.items():
            module = tuple(part for part in name.removesuffix(".rs").split("/") if part not in ("lib", "mod"))
            if not {"main", "tests", "testing"} & set(module):
                self.code[module] = code_of(text)
        self.names = {
            module: {name: path for _, tree in USE.findall(code) for path, name in paths_of(tree)}
            for module, code in self.code.items()
        }

    def home(self, module: Module, path: Module) -> Module | None:
        """The module that defines what a path in `module` names. None if it is in another crate."""
        at = module
        for index, part in enumerate(path):
            if part == "crate":
                at = ()
            elif part == "super":
                at = at[:-1]
            elif (*at, part) in self.code:
                at = (*at, part)
            elif (passed_on := self.names[at].get(part)) and passed_on[0] != part:
                return self.home(at, passed_on + path[index + 1 :])
            else:
                return at if index else None
        return at

    def imports(self) -> Graph:
        graph: Graph = {}
        for module, code in self.code.items():
            used = [path for public, tree in USE.findall(code) if not public for path, _ in paths_of(tree)]
            inline = [tuple(path.split("::")) for path in re.findall(r"\b\w+(?:::\w+)+", USE.sub("", code))]
            homes = (self.home(module, path) for path in used + inline)
            graph[module] = {home for home in homes if home is not None and home != module}
        return graph


def between_folders(files: Graph) -> Graph:
    """Each import, as one between the two files or folders that stand side by side above its ends."""
    graph: Graph = {}
    for module, imports in files.items():
        for other in imports:
            depth = next((at + 1 for at, (own, its) in enumerate(zip(module, other)) if own != its), 0)
            if depth:
                graph.setdefault(module[:depth], set()).add(other[:depth])
    return graph


def circle(files: dict[str, str]) -> str | None:
    imports = Crate(files).imports()
    try:
        for graph in (imports, between_folders(imports)):
            graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " -> ".join("::".join(("crate", *module)) for module in reversed(error.args[1]))
    return None


def check_the_check() -> None:
    cases = [
        (False, {"a.rs": "use crate::b::B;", "b.rs": '// crate::a::A\nconst B: &str = "crate::a::A";'}),
        (False, {"a.rs": "use crate::b::B;", "b.rs": "#[cfg(test)]\nmod tests { use crate::a::A; }"}),
        (False, {"f/mod.rs": "pub use a::A; pub use b::B;", "f/a.rs": "use super::B;", "f/b.rs": "use std::io;"}),
        (True, {"a.rs": "use crate::{b::{B, C}, c};", "b.rs": "fn f() { crate::a::g() }", "c.rs": ""}),
        (True, {"f/mod.rs": "pub use a::A; pub use b::B;", "f/a.rs": "use super::B;", "f/b.rs": "use super::A;"}),
        (True, {"f/mod.rs": "fn f() { a::g() }", "f/a.rs": "use super::Thing;"}),
        (True, {"f/mod.rs": "", "f/a.rs": "use crate::g::G;", "f/b.rs": "", "g.rs": "use crate::f::b::B;"}),
    ]
    for has_circle, files in cases:
        if (circle({"lib.rs": "", **files}) is not None) != has_circle:
            sys.exit(f"the check for circles is wrong about {files}")


def faults(root: Path) -> Iterator[str]:
    for source in sorted(root.glob("*/src")):
        files = {str(file.relative_to(source)): file.read_text() for file in source.rglob("*.rs")}
        if source.parent.name != "tests" and (found := circle(files)):
            yield f"{source.relative_to(root)} has an import circle: {found}"
    if (loose := len(list(root.glob("core/src/*.rs")))) > MOST_LOOSE_FILES:
        yield f"core/src has {loose} loose files, of {MOST_LOOSE_FILES} at most: put each in its topic's folder"


if __name__ == "__main__":
    check_the_check()
    sys.exit("\n".join(faults(Path(__file__).parent.parent)) or None)
