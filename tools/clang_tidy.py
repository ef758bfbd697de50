"""Runs clang-tidy on each translation unit of a Meson build directory.

Most of its time goes on parsing headers, so a folder's files are checked
together. They are joined into one text rather than included, because some
checks look only at the main file.
"""

import argparse
import re
import shlex
import sys
import tempfile
from pathlib import Path

from units import ROOT, Unit, check_all, complaints, read_units


def join(files: tuple[Path, ...]) -> tuple[str, list[str]]:
    """Returns the files as one text, and where each of its lines came from."""
    lines: list[str] = []
    origins: list[str] = []
    included: set[str] = set()
    for file in files:
        # Only an include that one file repeats is a finding.
        earlier = set(included)
        for number, line in enumerate(file.read_text().split("\n"), start=1):
            include = re.match(r'#include ["<](.*?)[">]', line)
            if include:
                included.add(include[1])
                if include[1] in earlier:
                    earlier.remove(include[1])
                    continue
            lines.append(line)
            origins.append(f"{file}:{number}")
    return "\n".join(lines), origins


def tidy(command: list[str], build_dir: Path, unit: Unit) -> str:
    text, origins = join(unit.sources)
    with tempfile.TemporaryDirectory() as scratch:
        joined = Path(scratch, "joined" + unit.sources[0].suffix)
        joined.write_text(text)
        options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
        # Catch2's macros use __COUNTER__.
        flags = [*unit.flags, "-Wno-c2y-extensions"]
        output = complaints([*command, *options, joined, "--", *flags], build_dir)
    place = re.escape(str(joined)) + r":(\d+)"
    return re.sub(place, lambda match: origins[int(match[1]) - 1], output)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang_tidy", help="the program, with any arguments")
    parser.add_argument("build_dir", type=Path, help="set up with Clang")
    parser.add_argument(
        "files", type=Path, nargs="*", help="check only the units of these"
    )
    args = parser.parse_args()

    wanted = {file.resolve() for file in args.files}
    units = [
        unit
        for unit in read_units(args.build_dir)
        if not wanted or wanted.intersection(unit.sources)
    ]
    return check_all(
        "clang-tidy, units",
        lambda unit: tidy(shlex.split(args.clang_tidy), args.build_dir, unit),
        units,
    )


if __name__ == "__main__":
    sys.exit(main())
