"""Checks that the library's files include only their own layer and lower ones.

The order is that of the table in docs/architecture.md. A file's layer is the
name of its folder in include/tapeflow/ or src/, or that of its umbrella header.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath

from units import ROOT

TABLE = "docs/architecture.md"
LIBRARY = ("include/tapeflow", "src", "gradients")
OWN_INCLUDE = re.compile(r'\s*#\s*include\s*(?:"(?!absl/)|<(?=tapeflow/))([^">]*)')


def layer_of(path: str) -> str:
    inside = re.sub(r"^(include/tapeflow|tapeflow|src)/", "", path)
    return PurePath(inside).parts[0]


def read_heights() -> dict[str, int]:
    """The row of each name in the table's first column."""
    section = (ROOT / TABLE).read_text().split("## Layers\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\|([^|]*)\|", section, re.MULTILINE)
    return {
        layer_of(name): row
        for row, cell in enumerate(cells)
        for name in re.findall(r"`([^`]+)`", cell)
    }


def faults(file: Path, heights: dict[str, int]) -> Iterator[str]:
    name = file.relative_to(ROOT).as_posix()
    own = layer_of(name)
    if own not in heights:
        yield f"{name}: `{own}` needs a row in the table of layers in {TABLE}"
        return
    for number, line in enumerate(file.read_text().splitlines(), start=1):
        if not (match := OWN_INCLUDE.match(line)):
            continue
        where, header = f"{name}:{number}", match[1]
        other = layer_of(header)
        if other not in heights or ".." in PurePath(header).parts:
            yield f"{where}: {header} is in no layer; name it from the root"
        elif heights[other] > heights[own]:
            yield f"{where}: `{own}` includes {header}, but `{other}` is above it"
        elif name.startswith("include/") and not header.startswith("tapeflow/"):
            yield f"{where}: a public header includes the private {header}"


def main() -> int:
    heights = read_heights()
    files = sorted(
        file
        for folder in LIBRARY
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".h", ".cc")
    )
    found = [fault for file in files for fault in faults(file, heights)]
    print(*found, f"layers: {len(found)} faults in {len(files)} files", sep="\n")
    return 0 if files and not found else 1


if __name__ == "__main__":
    sys.exit(main())
