"""Reads the translation units of a Meson build directory."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parent.parent
T = TypeVar("T")


@dataclass(frozen=True)
class Unit:
    sources: tuple[Path, ...]
    compiler: str
    flags: tuple[str, ...]


def _command(entry: dict[str, str]) -> tuple[str, tuple[str, ...]]:
    """The compiler and its flags, without the files that it reads and writes."""
    words = [word for word in shlex.split(entry["command"]) if word != "ccache"]
    return words[0], tuple(words[1 : words.index("-MD")])


def _sources(file: Path, build_dir: Path) -> tuple[Path, ...]:
    """The project's own files in a unit: none, if a tool generated its code."""
    if build_dir not in file.parents:
        return (file,)
    if not file.exists():
        return ()
    names = re.findall(r'^#include ?["<](.*\.cc)[">]$', file.read_text(), re.MULTILINE)
    return tuple((ROOT / name).resolve() for name in names)


def read_units(build_dir: Path) -> list[Unit]:
    """Largest first, and without lone files that a larger unit has too."""
    build_dir = build_dir.resolve()
    # Kernels are compiled for each instruction set; this keeps the last.
    entries = {
        (build_dir / entry["file"]).resolve(): entry
        for entry in json.loads((build_dir / "compile_commands.json").read_text())
    }
    units = [Unit(_sources(f, build_dir), *_command(e)) for f, e in entries.items()]
    grouped = {file for unit in units if len(unit.sources) > 1 for file in unit.sources}
    return sorted(
        (u for u in units if len(u.sources) > 1 or set(u.sources) - grouped),
        key=lambda unit: -sum(file.stat().st_size for file in unit.sources),
    )


def complaints(command: Iterable[str | Path], directory: Path) -> str:
    """Runs a command. The result is empty if and only if it succeeds."""
    result = subprocess.run(
        list(command), cwd=directory, capture_output=True, text=True, check=False
    )
    if result.returncode == 0:
        return ""
    return f"{result.stdout}{result.stderr}exit status {result.returncode}\n"


def check_all(name: str, check: Callable[[T], str], items: list[T]) -> int:
    """Prints the complaints about each item, and returns an exit status."""
    clean = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for text in pool.map(check, items):
            print(text, end="", flush=True)
            clean += not text
    print(f"{name}: {clean} of {len(items)} are clean")
    return 0 if items and clean == len(items) else 1
