"""Makes each fault of breaks.py in turn, and reports whether a test notices.

It edits the sources and puts them back, so leave them alone while it runs.
"""

import argparse
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from breaks import BREAKS, Break
from units import ROOT, complaints

PROGRAM = "tests/tapeflow-tests"


def places_of(fault: Break) -> list[tuple[Path, re.Match[str]]]:
    pattern = re.compile(r"\s+".join(map(re.escape, fault.right.split())))
    return [
        (file, match)
        for folder in ("gradients", "src")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".cc", ".h")
        for match in pattern.finditer(file.read_text())
    ]


@contextmanager
def replaced(file: Path, match: re.Match[str], text: str) -> Iterator[None]:
    source = match.string
    try:
        file.write_text(source[: match.start()] + text + source[match.end() :])
        yield
    finally:
        file.write_text(source)


def first_failure(build_dir: Path, tests: str) -> str:
    """Where the first of these tests fails. Empty if all pass."""
    options = ["--abort", "--filenames-as-tags", "--reporter", "compact"]
    result = subprocess.run(
        [build_dir / PROGRAM, *options, tests],
        cwd=build_dir,
        capture_output=True,
        errors="replace",
        check=False,
    )
    if result.returncode == 0:
        return ""
    if failure := re.search(r"(tests/\S+:\d+): failed", result.stdout):
        return failure[1]
    if result.returncode < 0:
        return signal.Signals(-result.returncode).name
    sys.exit(f"the tests did not run:\n{result.stdout}{result.stderr}")


def verdict_on(fault: Break, build_dir: Path, likely_only: bool) -> str:
    places = places_of(fault)
    if len(places) != 1:
        return f"stale: its text occurs {len(places)} times"
    with replaced(*places[0], fault.wrong):
        if errors := complaints(["ninja", PROGRAM], build_dir):
            return f"stale: it does not compile\n{errors}"
        failure = first_failure(build_dir, fault.likely)
        if not failure and not likely_only:
            failure = first_failure(build_dir, "~[.]")
    return f"caught: {failure}" if failure else "survived"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_dir", type=Path, help="set up without --werror")
    parser.add_argument("names", nargs="*", help="the breaks to try (default: all)")
    parser.add_argument(
        "--likely-only", action="store_true", help="never run the whole suite"
    )
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - {fault.name for fault in BREAKS}:
        parser.error(f"no break is named {', '.join(sorted(unknown))}")
    faults = [fault for fault in BREAKS if not args.names or fault.name in args.names]
    build_dir = args.build_dir.resolve()
    if not (build_dir / "build.ninja").exists():
        parser.error(f"{build_dir} is not a build directory")

    # An exception puts the source back, where these signals would not.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)

    if errors := complaints(["ninja", PROGRAM], build_dir):
        sys.exit(errors)
    likely = ",".join(sorted({fault.likely for fault in faults}))
    if failure := first_failure(build_dir, likely if args.likely_only else "~[.]"):
        sys.exit(f"a test fails with nothing broken: {failure}")

    caught = 0
    for fault in faults:
        verdict = verdict_on(fault, build_dir, args.likely_only)
        print(f"{fault.name:36}{verdict}", flush=True)
        caught += verdict.startswith("caught")
    print(f"{caught} of {len(faults)} were caught")
    return 0 if caught == len(faults) else 1


if __name__ == "__main__":
    sys.exit(main())
