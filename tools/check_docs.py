"""Compiles and runs every sample of code in the manual, and follows its links.

pages.py says how to write a sample. Those of a page run in order, in an empty
folder that they share. One that names a worker on 127.0.0.1 gets one, and
https://example.com serves that folder. One that calls MpiGroup has two ranks.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sample_sources
from page_references import broken_links, stale_excerpts
from pages import Sample, all_pages, place, read_page
from sample_servers import NoServerError, Servers
from units import ROOT, complaints

TIMEOUT_SECONDS = 120
# A sample may name a result only to show its type.
WARNINGS = ["-Wall", "-Wpedantic", "-Werror", "-Wno-unused"]
# As root too, on few and busy cores, and over shared memory and loopback only.
MPIRUN = shlex.split(
    "mpirun -n 2 --allow-run-as-root --oversubscribe --bind-to none --host localhost "
    "--mca pml ob1 --mca btl self,vader --mca btl_vader_single_copy_mechanism none "
    "--mca oob_tcp_if_include lo --mca plm isolated --mca mpi_yield_when_idle 1 "
    f"--timeout {TIMEOUT_SECONDS // 2}"
)


def pkg_config(*arguments: str) -> list[str]:
    return shlex.split(subprocess.check_output(["pkg-config", *arguments], text=True))


class Toolchain:
    """Builds unoptimised, in `scratch`, against a library that is not installed."""

    def __init__(self, build_dir: Path, scratch: Path) -> None:
        package = str(build_dir / "meson-uninstalled" / "tapeflow-uninstalled.pc")
        self.scratch = scratch
        self._compilers = {
            "cpp": [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++20"],
            "c": [*shlex.split(os.environ.get("CC", "cc")), "-std=c99"],
        }
        self._flags = [*WARNINGS, "-DNDEBUG", f"-I{ROOT / 'include'}"]
        self._flags += pkg_config("--cflags", package)
        self._flags += [
            f.replace("-I", "-isystem", 1)
            for f in pkg_config("--cflags-only-I", "eigen3")
        ]
        self._libraries = [f"-L{build_dir}", f"-Wl,-rpath,{build_dir}"]
        self._libraries += pkg_config("--libs", package)

    def build(self, name: str, language: str, source: str, *more: str) -> str:
        """Makes the program `name`, or an object if that ends in .o."""
        file = f"{name}.{language}"
        (self.scratch / file).write_text(source, encoding="utf-8")
        last = ["-c"] if name.endswith(".o") else self._libraries
        command = [*self._compilers[language], *self._flags, file, *more, *last]
        return complaints([*command, "-o", name], self.scratch)


def is_cpp_fragment(sample: Sample) -> bool:
    return sample.language == "cpp" and not sample_sources.is_whole_program(sample)


def build_fragments(tools: Toolchain, samples: dict[str, Sample]) -> list[str]:
    """Makes the program `fragments`, from one unit for each set of headers."""
    groups: dict[frozenset[str], dict[str, Sample]] = defaultdict(dict)
    for name, sample in samples.items():
        groups[sample_sources.own_headers(sample)][name] = sample
    units = {
        f"unit{i}.o": sample_sources.unit(g) for i, g in enumerate(groups.values())
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda name: tools.build(name, "cpp", units[name]), units)
        faults = [text for text in results if text]
    if faults:
        return faults
    source = sample_sources.dispatcher(list(samples))
    return list(filter(None, [tools.build("fragments", "cpp", source, *units)]))


def missing_output(sample: Sample, output: str) -> str:
    """Looks for each text in turn. Spacing may differ, but 0.5 is not in 0.55."""
    start = 0
    for expected in sample.prints:
        words = r"\s+".join(map(re.escape, expected.text.split()))
        found = re.compile(rf"(?<![\w.-]){words}(?!\.?\w)").search(output, start)
        if not found:
            here = place(sample.page, expected.number)
            return f"{here}: expected\n{expected.text}\nbut it printed\n{output}"
        start = found.end()
    return ""


def run(sample: Sample, command: list[str], folder: Path) -> str:
    if "MpiGroup(" in sample.code:
        command = [*MPIRUN, *command]
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{sample.place}: {error}"
    if result.returncode != 0:
        output = result.stdout + result.stderr
        return f"{sample.place}: exit status {result.returncode}\n{output}"
    return missing_output(sample, result.stdout)


def check_sample(tools: Toolchain, name: str, sample: Sample, folder: Path) -> str:
    command = [str(tools.scratch / name)]
    if is_cpp_fragment(sample):
        command = [str(tools.scratch / "fragments"), name]
    elif sample.language == "python":
        Path(command[0]).write_text(sample_sources.program(sample), encoding="utf-8")
        if sample.why_not_run:
            text = complaints([sys.executable, "-m", "py_compile", *command], folder)
            return text and f"{sample.place}: {text}"
        command.insert(0, sys.executable)
    else:
        more = [f"-I{folder}", *(str(folder / file) for file in sample.linked)]
        source = sample_sources.program(sample)
        if text := tools.build(name, sample.language, source, *more):
            return f"{sample.place}: it does not build\n{text}"
    return "" if sample.why_not_run else run(sample, command, folder)


def check_samples(samples: list[Sample], build_dir: Path) -> list[str]:
    named = {f"sample{i}": sample for i, sample in enumerate(samples)}
    with (
        tempfile.TemporaryDirectory() as scratch,
        Servers(build_dir / "tapeflow-worker") as servers,
    ):
        tools = Toolchain(build_dir, Path(scratch))
        pages = {sample.page for sample in samples}
        folders = {page: Path(tempfile.mkdtemp(dir=scratch)) for page in pages}
        for sample in samples:
            if sample.why_not_run:
                print(f"{sample.place}: only compiled: {sample.why_not_run}")
                continue
            try:
                servers.provide_for(sample, folders[sample.page])
            except NoServerError as error:
                return [f"{sample.place}: {error}"]
        fragments = {name: s for name, s in named.items() if is_cpp_fragment(s)}
        if faults := build_fragments(tools, fragments):
            return faults
        results = (check_sample(tools, n, s, folders[s.page]) for n, s in named.items())
        return [text for text in results if text]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "build_dir", type=Path, help="has the library, with MPI and gRPC"
    )
    parser.add_argument("pages", type=Path, nargs="*", help="by default, all")
    arguments = parser.parse_args()
    if missing := [path for path in arguments.pages if not path.is_file()]:
        parser.error(f"there is no page {missing[0]}")

    pages = [read_page(path.resolve()) for path in arguments.pages or all_pages()]
    samples = [sample for page in pages for sample in page.samples]
    faults: list[str] = []
    for page in pages:
        faults += page.faults + broken_links(page) + stale_excerpts(page)
    faults += check_samples(samples, arguments.build_dir.resolve())
    for fault in faults:
        print(fault)
    outputs = sum(len(sample.prints) for sample in samples)
    print(
        f"{len(pages)} pages, {len(samples)} samples, {outputs} stated outputs: "
        f"{len(faults)} faults"
    )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
