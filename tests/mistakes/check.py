"""Checks that each mistake in calling a transform is one plain compile error.

Usage: check.py COMPILER [FLAG...]

In the files beside this one, a line that ends in `// error: TEXT` must cause
exactly one error, a static_assert whose message holds TEXT. Nothing else may
cause an error or a warning.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
DIAGNOSTIC = re.compile(r": (?:fatal error|error|warning): (.*)")


def diagnostics(output: str, source: Path, is_clang: bool) -> list[tuple[int, str]]:
    """Each message, with the innermost line of `source` that led to it."""
    place = re.compile(rf"{re.escape(str(source))}:(\d+):\d+: +(.*)")
    found: list[tuple[int, str]] = []
    context = 0
    for text in output.splitlines():
        here = place.match(text)
        line = int(here[1]) if here else 0
        if message := DIAGNOSTIC.search(text):
            found.append((line or context, message[1]))
            context = 0
        # Clang gives the chain of instantiations after a message, and GCC before.
        elif here and is_clang and found and not found[-1][0]:
            found[-1] = (line, found[-1][1])
        elif here and here[2].startswith("required"):
            context = context or line
    return found


def problems_in(source: Path, command: list[str]) -> list[str]:
    is_clang = "clang" in Path(command[0]).name
    flags = ["-std=c++20", "-fsyntax-only", "-Wall", "-Wextra", "-Wno-unused"]
    flags += ["-ftemplate-backtrace-limit=0", f"-I{HERE.parents[1] / 'include'}"]
    flags += ["-ferror-limit=0"] if is_clang else []
    output = subprocess.run(
        [*command, *flags, "-x", "c++", str(source)],
        capture_output=True,
        check=False,
        env={**os.environ, "LC_ALL": "C"},
        text=True,
    ).stderr
    expected = {
        number: text.partition("// error: ")[2]
        for number, text in enumerate(source.read_text().splitlines(), start=1)
        if "// error: " in text
    }
    print(f"{source.name}: {len(expected)} mistakes")
    problems = []
    for line, message in diagnostics(output, source, is_clang):
        is_ours = message.startswith("static assertion failed")
        if is_ours and line in expected and expected[line] in message:
            del expected[line]
        else:
            problems.append(f"{source.name}:{line}: unexpected: {message}")
    return problems + [f"{source.name}:{n}: missing: {t}" for n, t in expected.items()]


def main() -> int:
    sources = sorted(HERE.glob("*.cc.in"))
    if len(sys.argv) < 2 or not sources:
        sys.exit(__doc__)
    problems = [p for source in sources for p in problems_in(source, sys.argv[1:])]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
