"""Fails if Rust source files import each other in a circle.

A file imports another if it names an item that the other defines, directly or through re-exports.
A `mod` line or a `pub use` imports nothing by itself, and neither does a file's `mod tests`.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]
USE = re.compile(r"^\s*(pub(?:\(\w+\))? )?use ([^;]+);", re.MULTILINE)
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")
COMMENT_OR_STRING = re.compile(r'//[^\n]*|r#".*?"#|r"[^"]*"|\'\\?.\'|"(?:\\.|[^"\\])*"', re.DOTALL)


def used_paths(tree: str) -> Iterator[Module]:
    """The paths in the tree of a `use`, such as `a::{b, c::d}`."""
    prefixes: list[Module] = [()]
    for words, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        path = prefixes[-1] + tuple(re.findall(r"\w+", words.split(" as ")[0]))
        if mark == "{":
            prefixes.append(path)
        elif words.strip():
            yield path[:-1] if path[-1] == "self" else path
        if mark == "}":
            prefixes.pop()


class Crate:
    def __init__(self, folder: Path) -> None:
        self.files: dict[Module, Path] = {}
        self.code: dict[Module, str] = {}
        self.load((), folder / "lib.rs")

    def load(self, module: Module, file: Path) -> None:
        code = COMMENT_OR_STRING.sub("", file.read_text()).split("\nmod tests {")[0]
        self.files[module], self.code[module] = file, code
        for name in re.findall(r"^(?:pub\S* )?mod (?!tests;)(\w+);", code, re.MULTILINE):
            plain = file.parent / f"{name}.rs"
            self.load((*module, name), plain if plain.exists() else file.parent / name / "mod.rs")

    def definer(self, module: Module, path: Module) -> Module | None:
        """The module that defines what `path` means in `module`; None for another crate's item."""
        first, rest = path[0], path[1:]
        inner = {"crate": (), "super": module[:-1], "self": module}.get(first, (*module, first))
        if inner in self.files:
            return (self.definer(inner, rest) or inner) if rest else inner
        imports = (used for _, tree in USE.findall(self.code[module]) for used in used_paths(tree))
        origin = next((used for used in imports if used[-1] == first and used[0] != first), None)
        return self.definer(module, origin + rest) if origin else None

    def imports(self, module: Module) -> set[Path]:
        code = self.code[module]
        paths = [path for public, tree in USE.findall(code) if not public for path in used_paths(tree)]
        body = USE.sub("", code)
        paths += [tuple(path.split("::")) for path in PATH.findall(body)]
        paths += [(name,) for name in re.findall(r"\b[A-Z]\w*", body)]
        definers = (self.definer(module, path) for path in set(paths))
        return {self.files[other] for other in definers if other is not None and other != module}


def main() -> int:
    graph: dict[Path, set[Path]] = {}
    for root in Path("src").glob("**/lib.rs"):
        crate = Crate(root.parent)
        graph |= {file: crate.imports(module) for module, file in crate.files.items()}
    circles = 0
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return min(circles, 1)
        except CycleError as error:
            circle = error.args[1][::-1]
            print("These files import each other:", " -> ".join(map(str, circle)), file=sys.stderr)
            graph[circle[0]].remove(circle[1])
            circles += 1


if __name__ == "__main__":
    sys.exit(main())
