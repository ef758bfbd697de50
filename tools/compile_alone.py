"""Checks that no file leans on a neighbour in its unit, by parsing each alone.

To keep this quick, the system headers that the public ones use are precompiled.
So it does not notice that a file fails to include one of those. A few large
headers are precompiled too, but only for the files that include them.

TAPEFLOW_TEST_ONE_IN=n takes one file in n. The choice goes by a file's text, so
it is the same for one commit, and moves on as files are edited.
"""

import argparse
import functools
import os
import re
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from units import ROOT, Unit, check_all, complaints, read_units

# A file gets the first of these that it includes.
LARGE_HEADERS = (
    "tapeflow/tapeflow.h",
    "tapeflow/scalar.h",
    "xsimd/xsimd.hpp",
    "src/core/op.h",
)
CATCH = "tests/support/catch.h"
# Fewer files than this parse in less time than precompiling takes.
MIN_SHARING_FILES = 4


class Prelude(NamedTuple):
    """What is precompiled for a file, and how."""

    command: tuple[str, ...]
    headers: tuple[str, ...]


def system_includes() -> str:
    pattern = re.compile(r'^#include (?:<[a-z_]+>|"absl/.*")\n', re.MULTILINE)
    headers = (ROOT / "include").rglob("*.h")
    return "".join(sorted({i for h in headers for i in pattern.findall(h.read_text())}))


@functools.cache
def included_by(file: Path) -> frozenset[str]:
    """The names that it includes, itself or by the project's headers."""
    names = re.findall(r'^#include ["<](.*)[">]$', file.read_text(), re.MULTILINE)
    paths = [folder / name for name in names for folder in (ROOT, ROOT / "include")]
    return frozenset(names).union(*(included_by(p) for p in paths if p.is_file()))


def prelude_of(unit: Unit, file: Path) -> Prelude:
    # Each target adds its own folders to the include path.
    flags = [flag for flag in unit.flags if not flag.startswith("-I")]
    included = included_by(file)
    large = [name for name in LARGE_HEADERS if name in included][:1]
    return Prelude(
        (unit.compiler, *flags, f"-I{ROOT}", f"-I{ROOT / 'include'}"),
        (CATCH, *large) if CATCH in included else tuple(large),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_dir", type=Path, help="set up with Clang")
    build_dir = parser.parse_args().build_dir

    units = [unit for unit in read_units(build_dir) if len(unit.sources) > 1]
    one_in = int(os.environ.get("TAPEFLOW_TEST_ONE_IN", "1"))
    files = [
        (unit, file)
        for unit in units
        for file in unit.sources
        if zlib.crc32(file.read_bytes()) % one_in == 0
    ]
    sharing = Counter(prelude_of(unit, file) for unit, file in files)
    shared = [each for each, count in sharing.items() if count >= MIN_SHARING_FILES]
    with tempfile.TemporaryDirectory() as scratch:
        headers = {each: Path(scratch, f"{i}.h") for i, each in enumerate(shared)}

        def precompile(prelude: Prelude) -> str:
            lines = "".join(f'#include "{name}"\n' for name in prelude.headers)
            headers[prelude].write_text(system_includes() + lines)
            options = ["-fpch-instantiate-templates", "-x", "c++-header"]
            return complaints([*prelude.command, *options, headers[prelude]], build_dir)

        def parse(item: tuple[Unit, Path]) -> str:
            unit, file = item
            options = ["-fsyntax-only"]
            if header := headers.get(prelude_of(unit, file)):
                options += ["-include-pch", f"{header}.pch"]
            return complaints([unit.compiler, *unit.flags, *options, file], build_dir)

        status = check_all("precompiled headers", precompile, shared)
        return status or check_all("files alone", parse, files)


if __name__ == "__main__":
    sys.exit(main())
