"""Starts the programs of a comparison, each set up to run at its best."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

BENCH_DIR = Path(__file__).resolve().parent
MODES = ("eager", "traced")
PEERS = ("torch", "libtorch", "torch.compile", "jax", "tensorflow")

Environment = dict[str, str]
Reply = dict[str, Any]


class BenchError(Exception):
    """A contender could not be built or run."""


@dataclass
class Entry:
    """One way for one contender to run one workload, and its times so far."""

    contender: str
    workload: str
    variant: str
    run: Callable[[float], Reply]
    medians_us: list[float] = field(default_factory=list)
    first_call_s: float = 0

    def measure(self, seconds: float) -> None:
        reply = self.run(seconds)
        if not self.medians_us:
            self.first_call_s = reply["first_call_s"]
        self.medians_us.append(reply["median_us"])


def output_of(
    command: Sequence[str | Path], environment: Environment | None = None
) -> str:
    result = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, check=False
    )
    if result.returncode != 0:
        raise BenchError(f"{command[0]} ended with status {result.returncode}")
    return result.stdout


def peer_environment(threads: int, clock: str = "wall") -> Environment:
    # These two would hold a current OpenBLAS to an older processor's kernels.
    unset = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment = {k: v for k, v in os.environ.items() if k not in unset}
    for library in ("OMP", "MKL", "OPENBLAS"):
        environment[f"{library}_NUM_THREADS"] = str(threads)
    # glibc keeps freed memory, so that a step does not fault its pages in again.
    environment["MALLOC_MMAP_MAX_"] = "0"
    environment["MALLOC_TRIM_THRESHOLD_"] = str(2**32)
    environment["PEER_CLOCK"] = clock
    environment["JAX_PLATFORMS"] = "cpu"
    environment["CUDA_VISIBLE_DEVICES"] = ""
    environment["TF_CPP_MIN_LOG_LEVEL"] = "3"
    return environment


def torch_environments(python: Path, plain: Environment) -> dict[str, Environment]:
    """Those that PyTorch is tried in, by a suffix for the variant's name."""

    def preloading(*names: str) -> Environment:
        paths = (python.parent.parent / "lib" / name for name in names)
        found = " ".join(str(path) for path in paths if path.exists())
        return plain | {"LD_PRELOAD": found}

    # conda-forge's PyTorch leaves SLEEF in a library that compiled kernels do
    # not link. Without it, torch.compile silently gives up on SIMD.
    environments = {"": preloading("libsleef.so")}
    # MKL is slow on AMD processors, so OpenBLAS is tried in its place too.
    with_openblas = preloading("libsleef.so", "libopenblas.so.0")
    if with_openblas != environments[""]:
        environments[", OpenBLAS"] = with_openblas
    return environments


class Worker:
    """A Python peer; peers/worker.py is the other end."""

    def __init__(self, name: str, process: "subprocess.Popen[str]") -> None:
        assert process.stdin and process.stdout
        self._name = name
        self._requests = process.stdin
        self._replies = process.stdout
        greeting = self._read()
        self.version: str = greeting["version"]
        self.variants: dict[str, list[str]] = greeting["variants"]

    def _read(self) -> Reply:
        line = self._replies.readline()
        if not line:
            raise BenchError(f"{self._name} stopped; --peers can leave it out")
        return dict(json.loads(line))

    def run(self, workload: str, variant: str, seconds: float) -> Reply:
        request = {"workload": workload, "variant": variant, "seconds": seconds}
        print(json.dumps(request), file=self._requests, flush=True)
        return self._read()


@dataclass
class Launcher:
    """Makes the entries of each contender. Workers end when `cleanup` does."""

    bench: Path
    python: Path
    tf_python: Path | None
    threads: int
    clock: str
    workloads: Sequence[str]
    # Where tapeflow-bench saves inputs and results.
    folder: Path
    cleanup: ExitStack
    versions: dict[str, str] = field(default_factory=dict)

    def save(self, workloads: Sequence[str], mode: str) -> None:
        options = ["--mode", mode, "--threads", str(self.threads)]
        output_of([self.bench, *workloads, *options, "--save", self.folder])

    def check(self) -> None:
        """Fails unless JAX gets tapeflow's results from the same inputs."""
        for mode in MODES:
            self.save(self.workloads, mode)
        script = BENCH_DIR / "peers/jax_check.py"
        command: list[str | Path] = [self.python, script, self.folder, *self.workloads]
        environment = peer_environment(self.threads, self.clock)
        if subprocess.run(command, env=environment, check=False).returncode != 0:
            raise BenchError("the check against JAX failed")

    def entries(self, contender: str) -> Iterator[Entry]:
        environment = peer_environment(self.threads, self.clock)
        if contender in MODES:
            for workload in self.workloads:
                run = partial(self._run_program, self.bench, None, workload, contender)
                yield Entry(contender, workload, "", run)
        elif contender == "jax":
            command = [self.python, BENCH_DIR / "peers/jax_peer.py", self.folder]
            yield from self._worker_entries(contender, command, environment)
        elif contender == "tensorflow":
            python = self.tf_python or self.python
            command = [python, BENCH_DIR / "peers/tensorflow_peer.py"]
            yield from self._worker_entries(contender, command, environment)
        else:
            yield from self._torch_entries(contender, environment)

    def _torch_entries(self, contender: str, plain: Environment) -> Iterator[Entry]:
        for suffix, environment in torch_environments(self.python, plain).items():
            if contender != "libtorch":
                mode = "eager" if contender == "torch" else "compile"
                script = BENCH_DIR / "peers/torch_peer.py"
                yield from self._worker_entries(
                    contender, [self.python, script, mode], environment, suffix
                )
            elif "small_mlp" in self.workloads:
                program = self._libtorch_program()
                run = partial(self._run_program, program, environment, "small_mlp")
                for mode in ("optim", "foreach"):
                    yield Entry(
                        contender, "small_mlp", mode + suffix, partial(run, mode)
                    )

    def _run_program(
        self,
        program: Path,
        environment: Environment | None,
        workload: str,
        mode: str,
        seconds: float,
    ) -> Reply:
        options = f"--mode {mode} --threads {self.threads} --seconds {seconds}"
        if program == self.bench:
            options += f" --clock {self.clock}"
        command = [str(program), workload, *options.split()]
        return dict(json.loads(output_of(command, environment)))

    def _worker_entries(
        self,
        contender: str,
        command: Sequence[str | Path],
        environment: Environment,
        suffix: str = "",
    ) -> Iterator[Entry]:
        pipe = subprocess.PIPE
        process = self.cleanup.enter_context(
            subprocess.Popen(
                command, env=environment, stdin=pipe, stdout=pipe, text=True
            )
        )
        worker = Worker(contender, process)
        self.versions[contender] = worker.version
        for workload in self.workloads:
            for variant in worker.variants.get(workload, ()):
                run = partial(worker.run, workload, variant)
                yield Entry(contender, workload, variant + suffix, run)

    def _libtorch_program(self) -> Path:
        """Builds against the interpreter's libtorch, and keeps the result."""
        find = "import importlib.util as u; print(u.find_spec('torch').origin)"
        package = Path(output_of([self.python, "-c", find]).strip()).parent
        source = BENCH_DIR / "peers/libtorch_small_mlp.cc"
        inputs = (source, BENCH_DIR / "step_timer.h", package / "version.py")
        key = b"".join(bytes(path) + path.read_bytes() for path in inputs)
        program = self.bench.parent / f"libtorch-{hashlib.sha256(key).hexdigest()[:8]}"
        if program.exists():
            return program

        # Conda has the files in its prefix, and a wheel in its package.
        flags = ["-std=c++20", "-O2", f"-I{BENCH_DIR.parent}"]
        for root in (self.python.parent.parent, package):
            flags += [f"-isystem{root}/include", f"-L{root}/lib"]
            flags += [f"-isystem{root}/include/torch/csrc/api/include"]
            flags += [f"-Wl,-rpath,{root}/lib"]
        libraries = ["-ltorch", "-ltorch_cpu", "-lc10"]
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        print("building the libtorch program", file=sys.stderr)
        output_of([*compiler, *flags, source, *libraries, "-o", program])
        return program
