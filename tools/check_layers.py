"""Checks that no file of the library depends on a higher layer.

The layers are the rows of the table in docs/architecture.md. A file is in the
row that names it, or else the nearest folder around it. It may neither include
a header of a higher layer, nor declare something that a higher layer defines.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from symbols import Symbol, read_symbols
from units import ROOT

TABLE = "docs/architecture.md"
LIBRARY = ("include/tapeflow", "src", "gradients")
OWN_INCLUDE = re.compile(r'\s*#\s*include\s*(?:"(?!absl/)|<(?=tapeflow/))([^">]*)')
# The library is put together through this struct of function pointers. A subscript
# is made of ops, but C++ lets only a member of Tensor spell it.
DEFINED_AT_THE_TOP = ("kBuiltIns", "Tensor::operator[]")
# The compiler is above the back ends' runtimes, yet must not depend on them.
KEPT_APART = ("src/compiler/", "src/backends/")


def within_library(path: str) -> PurePath:
    return PurePath(re.sub(r"^(include/tapeflow|tapeflow|src)/", "", path))


class Layers:
    def __init__(self) -> None:
        text = (ROOT / TABLE).read_text().split("## Layers\n")[1].split("\n## ")[0]
        self._rows = {
            within_library(name): row
            for row, cell in enumerate(re.findall(r"^\|([^|]*)\|", text, re.MULTILINE))
            for name in re.findall(r"`([^`]+)`", cell)
        }

    def height(self, path: str) -> int | None:
        inside = within_library(path)
        rows = (self._rows.get(place) for place in (inside, *inside.parents))
        return next((row for row in rows if row is not None), None)

    def is_above(self, path: str, other: str) -> bool:
        height, other_height = self.height(path), self.height(other)
        return height is not None and other_height is not None and height > other_height


def upward_includes(name: str, text: str, layers: Layers) -> Iterator[str]:
    if layers.height(name) is None:
        yield f"{name}: needs a row in the table of layers in {TABLE}"
    for number, line in enumerate(text.splitlines(), start=1):
        if not (match := OWN_INCLUDE.match(line)):
            continue
        where, header = f"{name}:{number}", match[1]
        if layers.height(header) is None or ".." in PurePath(header).parts:
            yield f"{where}: {header} is in no layer; name it from the root"
        elif layers.is_above(header, name):
            yield f"{where}: includes {header}, which is in a higher layer"
        elif name.startswith(KEPT_APART[0]) and header.startswith(KEPT_APART[1]):
            yield f"{where}: the compiler includes {header}, of a back end"
        elif name.startswith("include/") and not header.startswith("tapeflow/"):
            yield f"{where}: a public header includes the private {header}"


def upward_calls(texts: dict[str, str], layers: Layers) -> Iterator[str]:
    declarations: list[tuple[str, Symbol]] = []
    # The files that define each overload of a name with so many parameters.
    definitions: dict[tuple[str, int], list[tuple[str, Symbol]]] = defaultdict(list)
    for name, text in texts.items():
        for symbol, is_definition in read_symbols(text):
            overloads = definitions[symbol.name, symbol.arity]
            (overloads if is_definition else declarations).append((name, symbol))
    for name, symbol in declarations:
        overloads = definitions[symbol.name, symbol.arity]
        # None is spelled the same if the definition uses an alias of a type.
        homes = [home for home, other in overloads if other == symbol]
        homes = homes or [home for home, _ in overloads]
        is_upward = homes and all(layers.is_above(home, name) for home in homes)
        if is_upward and symbol.name not in DEFINED_AT_THE_TOP:
            yield f"{name}: {symbol.name} is defined in a higher layer, by {homes[0]}"


def main() -> int:
    layers = Layers()
    texts = {
        file.relative_to(ROOT).as_posix(): file.read_text()
        for folder in LIBRARY
        for file in sorted((ROOT / folder).rglob("*"))
        if file.suffix in (".h", ".cc")
    }
    found = [f for name in texts for f in upward_includes(name, texts[name], layers)]
    found += upward_calls(texts, layers)
    print(*found, f"layers: {len(found)} faults in {len(texts)} files", sep="\n")
    return 0 if texts and not found else 1


if __name__ == "__main__":
    sys.exit(main())
