"""Checks that no installed header uses a name that X11 defines as a macro.

A program that draws includes <X11/Xlib.h> or <GL/glx.h>, often before ours.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from units import ROOT

# Those of their macros that someone might take for an ordinary name.
MACROS = re.compile(
    r"""\b(
    Above|AllValues|Always|BadAccess|BadAlloc|BadLength|BadMatch|BadName|BadRequest|BadValue
    |Below|Bool|Complex|Convex|CurrentTime|DestroyAll|Expose|False|GenericEvent|GrayScale
    |InactiveState|InputOnly|InputOutput|LockMask|NoSymbol|NoValue|Nonconvex|None|NormalState
    |Opposite|ShiftMask|Status|Success|TileShape|True|Unsorted|BOOL|BYTE|INT8|INT16|INT32|INT64
    )\b""",
    re.VERBOSE,
)
# Eigen has these too, so the headers that include it set them aside.
EIGENS = ("Complex", "Status", "Success")
NOT_CODE = re.compile(r'"(?:\\.|[^"\\])*"|//.*|/\*.*?\*/|^#undef .*')


def faults(file: Path) -> Iterator[str]:
    name = file.relative_to(ROOT).as_posix()
    allowed = EIGENS if "/eigen" in name else ()
    for number, line in enumerate(file.read_text().splitlines(), start=1):
        for word in MACROS.findall(NOT_CODE.sub("", line)):
            if word not in allowed:
                yield f"{name}:{number}: X11 defines `{word}` as a macro"


def main() -> int:
    files = sorted((ROOT / "include").rglob("*.h"))
    found = [fault for file in files for fault in faults(file)]
    print(*found, f"macros: {len(found)} faults in {len(files)} files", sep="\n")
    return 0 if files and not found else 1


if __name__ == "__main__":
    sys.exit(main())
