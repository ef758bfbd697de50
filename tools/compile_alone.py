"""Checks that no file leans on a neighbour in its unit, by parsing each alone.

To keep this quick, the system headers that the public ones use are precompiled.
So it does not notice that a file fails to include one of those.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from units import ROOT, Unit, check_all, complaints, read_units


def system_includes() -> str:
    pattern = re.compile(r'^#include (?:<[a-z_]+>|"absl/.*")\n', re.MULTILINE)
    headers = (ROOT / "include").rglob("*.h")
    return "".join(sorted({i for h in headers for i in pattern.findall(h.read_text())}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_dir", type=Path, help="set up with Clang")
    build_dir = parser.parse_args().build_dir

    units = [unit for unit in read_units(build_dir) if len(unit.sources) > 1]
    with tempfile.TemporaryDirectory() as scratch:
        precompiled: dict[tuple[str, ...], str] = {}
        for unit in units:
            if unit.flags in precompiled:
                continue
            header = Path(scratch, f"{len(precompiled)}.h")
            is_test = ROOT / "tests" in unit.sources[0].parents
            catch = '#include "tests/catch.h"\n' if is_test else ""
            header.write_text(system_includes() + catch)
            precompiled[unit.flags] = f"{header}.pch"
            options = ["-fpch-instantiate-templates", "-x", "c++-header"]
            if text := complaints(
                [unit.compiler, *unit.flags, *options, header], build_dir
            ):
                sys.exit(text)

        def parse(item: tuple[Unit, Path]) -> str:
            unit, file = item
            options = ["-fsyntax-only", "-include-pch", precompiled[unit.flags]]
            return complaints([unit.compiler, *unit.flags, *options, file], build_dir)

        files = [(unit, file) for unit in units for file in unit.sources]
        return check_all("files alone", parse, files)


if __name__ == "__main__":
    sys.exit(main())
