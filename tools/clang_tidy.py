"""Runs clang-tidy once on each source file of a Meson build directory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def one_command_per_file(build_dir: Path) -> dict[Path, dict[str, str]]:
    """Kernels are compiled for each instruction set; this keeps the last."""
    entries = json.loads((build_dir / "compile_commands.json").read_text())
    return {Path(e["directory"], e["file"]).resolve(): e for e in entries}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang_tidy", help="the clang-tidy program")
    parser.add_argument("build_dir", type=Path, help="set up with Clang")
    parser.add_argument("files", type=Path, nargs="*", help="default: all")
    args = parser.parse_args()

    commands = one_command_per_file(args.build_dir)
    files = [file.resolve() for file in args.files] or list(commands)
    with tempfile.TemporaryDirectory() as database:
        Path(database, "compile_commands.json").write_text(
            json.dumps(list(commands.values()))
        )

        def is_clean(file: Path) -> bool:
            result = subprocess.run(
                [args.clang_tidy, "--quiet", "-p", database, file],
                capture_output=True,
                text=True,
                check=False,
            )
            if result.returncode != 0:
                print(result.stdout + result.stderr, flush=True)
            return result.returncode == 0

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            clean = sum(pool.map(is_clean, files))
    print(f"clang-tidy: {clean} of {len(files)} files are clean")
    return 0 if clean == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
