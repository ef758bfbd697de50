"""Prints the share of the library's lines that ran, by folder and in total."""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from units import ROOT

LIBRARY = ("gradients", "include", "src")
Line = tuple[Path, int]


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout


def test_programs(build_dir: Path) -> list[str]:
    tests = json.loads((build_dir / "meson-info/intro-tests.json").read_text())
    return sorted(
        {t["cmd"][0] for t in tests if build_dir in Path(t["cmd"][0]).parents}
    )


def lines_in(program: str, llvm_cov: str, profile: Path) -> Iterator[tuple[Line, bool]]:
    """Each line of the library that has code in `program`, and whether it ran."""
    options = ["--format=lcov", "--skip-functions", "--skip-branches"]
    sources = [ROOT / folder for folder in LIBRARY]
    records = output_of(
        llvm_cov, "export", *options, f"--instr-profile={profile}", program, *sources
    )
    for record in records.splitlines():
        kind, _, value = record.partition(":")
        if kind == "SF":
            file = Path(value).resolve().relative_to(ROOT)
        elif kind == "DA":
            number, count = map(int, value.split(","))
            yield (file, number), count > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llvm_profdata")
    parser.add_argument("llvm_cov")
    parser.add_argument("build_dir", type=Path, help="with the runs in profiles/")
    args = parser.parse_args()
    build_dir = args.build_dir.resolve()

    profile = build_dir / "merged.profdata"
    output_of(args.llvm_profdata, "merge", "-o", profile, build_dir / "profiles")
    # Given several programs, llvm-cov lets one that does not use an inline
    # function hide the counts of one that does.
    has_run: defaultdict[Line, bool] = defaultdict(bool)
    for program in test_programs(build_dir):
        for line, ran in lines_in(program, args.llvm_cov, profile):
            has_run[line] |= ran

    folders: defaultdict[str, list[bool]] = defaultdict(list)
    for (file, _), ran in has_run.items():
        folders[str(file.parent)].append(ran)
    for name, runs in [*sorted(folders.items()), ("total", list(has_run.values()))]:
        print(f"{name:32}{sum(runs):6} of {len(runs):5}{sum(runs) / len(runs):8.1%}")

    missed = sorted(line for line, ran in has_run.items() if not ran)
    listing = build_dir / "missed-lines.txt"
    listing.write_text("".join(f"{file}:{number}\n" for file, number in missed))
    print(f"The lines that never ran are in {listing}")


if __name__ == "__main__":
    main()
