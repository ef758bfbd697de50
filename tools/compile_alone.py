"""Checks that no file leans on a neighbour in its unit, by parsing each alone.

To keep this quick, the system headers that the public ones use are precompiled.
So it does not notice that a file fails to include one of those. All of the library
is precompiled too, but only for the files that include all of it.
"""

import argparse
import functools
import re
import sys
import tempfile
from pathlib import Path

from units import ROOT, Unit, check_all, complaints, read_units

UMBRELLA = "tapeflow/tapeflow.h"


def system_includes() -> str:
    pattern = re.compile(r'^#include (?:<[a-z_]+>|"absl/.*")\n', re.MULTILINE)
    headers = (ROOT / "include").rglob("*.h")
    return "".join(sorted({i for h in headers for i in pattern.findall(h.read_text())}))


@functools.cache
def includes_everything(file: Path) -> bool:
    """Whether it includes the umbrella header, itself or by a header of the tests."""
    names = re.findall(r'^#include ["<](.*)[">]$', file.read_text(), re.MULTILINE)
    return UMBRELLA in names or any(
        name.startswith("tests/") and includes_everything(ROOT / name) for name in names
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_dir", type=Path, help="set up with Clang")
    build_dir = parser.parse_args().build_dir

    units = [unit for unit in read_units(build_dir) if len(unit.sources) > 1]
    files = [(unit, file) for unit in units for file in unit.sources]
    with tempfile.TemporaryDirectory() as scratch:
        precompiled: dict[tuple[tuple[str, ...], bool], str] = {}
        for unit, file in files:
            key = unit.flags, includes_everything(file)
            if key in precompiled:
                continue
            header = Path(scratch, f"{len(precompiled)}.h")
            lines = system_includes()
            if ROOT / "tests" in file.parents:
                lines += '#include "tests/catch.h"\n'
            if includes_everything(file):
                lines += f'#include "{UMBRELLA}"\n'
            header.write_text(lines)
            precompiled[key] = f"{header}.pch"
            options = ["-fpch-instantiate-templates", "-x", "c++-header"]
            if text := complaints(
                [unit.compiler, *unit.flags, *options, header], build_dir
            ):
                sys.exit(text)

        def parse(item: tuple[Unit, Path]) -> str:
            unit, file = item
            header = precompiled[unit.flags, includes_everything(file)]
            options = ["-fsyntax-only", "-include-pch", header]
            return complaints([unit.compiler, *unit.flags, *options, file], build_dir)

        return check_all("files alone", parse, files)


if __name__ == "__main__":
    sys.exit(main())
