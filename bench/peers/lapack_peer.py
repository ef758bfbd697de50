"""Compares large factorisations with SciPy's LAPACK, and tiny batches with JAX.

    lapack_peer.py BUILD/bench/tapeflow-linalg-bench [--dtype float32]
        [--orders N...] [--tiny N...]

Both sides run on one core, case by case, and report their least processor time in
microseconds. A ratio above 1 means that tapeflow is the faster.
"""

import argparse
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

BATCH = 4096

Case = tuple[str, Callable[[], Any]]


def least_microseconds(call: Callable[[], Any]) -> float:
    def run(calls: int) -> float:
        start = time.process_time()
        for _ in range(calls):
            call()
        return 1e6 * (time.process_time() - start)

    calls = 1
    run(calls)
    while (least := run(calls)) < 2000:
        calls *= 2
    return min(least, *(run(calls) for _ in range(8 if least < 20000 else 1))) / calls


def lapack_cases(n: int, dtype: str) -> Iterator[Case]:
    """Each routine gets its matrix in column order, and its best workspace."""
    import numpy as np
    from scipy import linalg

    a = np.asfortranarray(np.random.default_rng(0).normal(size=(n, n)).astype(dtype))
    definite = np.asfortranarray(a @ a.T / n + np.eye(n, dtype=dtype))
    symmetric = np.asfortranarray(a + a.T)
    names = ("potrf", "gesv", "geqrf", "orgqr", "syevd", "gesdd")
    potrf, gesv, geqrf, orgqr, syevd, gesdd = linalg.get_lapack_funcs(names, (a,))
    trsm = linalg.get_blas_funcs("trsm", (a,))
    work = 8 * n * n + 256 * n

    def qr() -> Any:
        reflections, taus, _, _ = geqrf(a, lwork=128 * n)
        return orgqr(reflections, taus, lwork=128 * n, overwrite_a=1)

    yield "cholesky", lambda: potrf(definite, lower=1)
    yield "triangular_solve", lambda: trsm(1.0, definite, a, lower=1)
    yield "solve", lambda: gesv(a, definite[:, :1])
    yield "qr", qr
    yield "eigh", lambda: syevd(symmetric, lower=1, lwork=work)
    yield "svd", lambda: gesdd(a, full_matrices=0, lwork=work)


def jax_cases(n: int, dtype: str) -> Iterator[Case]:
    import jax
    import jax.numpy as jnp
    import numpy as np

    jax.config.update("jax_enable_x64", True)
    random = np.random.default_rng(0)
    a = jnp.asarray(random.normal(size=(BATCH, n, n)), dtype)
    b = jnp.asarray(random.normal(size=(BATCH, n, 1)), dtype)
    definite = a @ a.mT / n + jnp.eye(n, dtype=dtype)

    def sum_of_squares(op: Callable[[Any], Any], x: Any) -> Any:
        return jnp.sum(op(x) ** 2)

    def finish(function: Callable[[Any], Any], x: Any) -> Any:
        return function(x).block_until_ready()

    cases: list[tuple[str, Callable[[Any], Any], Any]] = [
        ("det", jnp.linalg.det, a),
        ("inverse", jnp.linalg.inv, a),
        ("solve", lambda x: jnp.linalg.solve(x, b), a),
        ("cholesky", jnp.linalg.cholesky, definite),
    ]
    for name, op, x in cases:
        yield name, partial(finish, jax.jit(op), x)
        yield (
            name + "_grad",
            partial(finish, jax.jit(jax.grad(partial(sum_of_squares, op))), x),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64")
    parser.add_argument("--orders", type=int, nargs="*", default=[100, 500, 1000])
    parser.add_argument("--tiny", type=int, nargs="*", default=[2, 3, 4, 7])
    options = parser.parse_args()
    # The peers size their thread pools when they are imported.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

    print(f"{'op':18}{'order':>6}{'batch':>6}{'tapeflow':>13}{'peer':>12}{'ratio':>7}")
    groups = ((lapack_cases, options.orders, 1), (jax_cases, options.tiny, BATCH))
    for cases, orders, batch in groups:
        for n in orders:
            for name, call in cases(n, options.dtype):
                command = [options.program, name, options.dtype, str(n), str(batch)]
                ours = float(subprocess.check_output(command))
                peer = least_microseconds(call)
                print(
                    f"{name:18}{n:6}{batch:6}{ours:13.1f}{peer:12.1f}{peer / ours:7.2f}"
                )


if __name__ == "__main__":
    main()
