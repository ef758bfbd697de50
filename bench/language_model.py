"""Times the steps of examples/lora: LoRA beside PyTorch, and decoding by dtype.

    ninja -C build bench/tapeflow-language-model-bench
    python bench/language_model.py build/bench/tapeflow-language-model-bench

It needs torch, transformers and peft, and fetches the models unless given folders.
The contenders take turns, and each figure is the median of its turns.
"""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import huggingface_hub
import peft
import torch
import transformers

Ask = Callable[[str], list[float]]
# Gives the seconds of one step, by the clock and then of the processor.
Turn = Callable[[], Sequence[float]]

TOKENS_IN_A_TURN = 8


def folder_of(model: str) -> str:
    if Path(model).is_dir():
        return model
    return str(
        huggingface_hub.snapshot_download(
            model, allow_patterns=["*.json", "model*.safetensors"]
        )
    )


@contextmanager
def tapeflow(program: str, folder: str, dtype: str) -> Iterator[Ask]:
    command = [program, folder, "--dtype", dtype]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def ask(line: str) -> list[float]:
            assert process.stdin and process.stdout
            print(line, file=process.stdin, flush=True)
            answer = process.stdout.readline()
            if not answer:
                raise SystemExit(f"{program} stopped at '{line}'")
            return [float(number) for number in answer.split()]

        yield ask


class PyTorch:
    """The same step: float32, SDPA, fused AdamW, no dropout and no cache."""

    def __init__(self, folder: str, fused_gelu: bool) -> None:
        config = transformers.AutoConfig.from_pretrained(folder)
        is_gpt2 = config.model_type == "gpt2"
        if is_gpt2 and fused_gelu:
            config.activation_function = "gelu_pytorch_tanh"
        base = transformers.AutoModelForCausalLM.from_pretrained(
            folder, config=config, dtype=torch.float32, attn_implementation="sdpa"
        )
        settings = peft.LoraConfig(r=8, lora_alpha=16, fan_in_fan_out=is_gpt2)
        self.model = peft.get_peft_model(base, settings).eval()
        trained = [p for p in self.model.parameters() if p.requires_grad]
        self.adam = torch.optim.AdamW(trained, lr=1e-4, fused=True)
        self.choose_tokens(1, 1)

    def choose_tokens(self, batch: int, length: int) -> None:
        self.tokens = torch.randint(self.model.config.vocab_size, (batch, length + 1))

    def step(self) -> tuple[float, float]:
        start, cpu_start = time.perf_counter(), time.process_time()
        logits = self.model(input_ids=self.tokens[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), self.tokens[:, 1:].flatten()
        )
        del logits
        loss.backward()
        self.adam.step()
        self.adam.zero_grad()
        return time.perf_counter() - start, time.process_time() - cpu_start


def milliseconds(turns: Sequence[Turn], rounds: int, cpu_time: bool) -> list[float]:
    def take(turn: Turn) -> float:
        # OpenMP's threads spin for 0.2 s after their work, and would take a core.
        time.sleep(0.25)
        return 1e3 * turn()[cpu_time]

    times = [[take(turn) for turn in turns] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def print_row(*cells: object) -> None:
    texts = [f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def compare_training(options: argparse.Namespace, model: str) -> None:
    folder = folder_of(model)
    peer = PyTorch(folder, options.fused_gelu)
    print(f"\nA LoRA step of {model}, in ms\n")
    print_header("Tokens", "Threads", "tapeflow", "PyTorch", "Ratio", "First step")
    with tapeflow(options.program, folder, "float32") as ask:
        for size in options.sizes:
            batch, length = map(int, size.split("x"))
            peer.choose_tokens(batch, length)
            for threads in options.threads:
                torch.set_num_threads(threads)
                ask(f"threads {threads}")
                ask(f"train {options.mode} {batch} {length}")
                turns: list[Turn] = [lambda: ask("run 1"), peer.step]
                first, _ = milliseconds(turns, 1, options.cpu_time)
                rounds = max(3, min(options.rounds, 1024 // (batch * length)))
                ours, theirs = milliseconds(turns, rounds, options.cpu_time)
                print_row(size, threads, ours, theirs, f"{theirs / ours:.2f}", first)


def compare_decoding(options: argparse.Namespace, model: str) -> None:
    folder = folder_of(model)
    print(f"\nA token of {model}, in ms\n")
    print_header("Threads", "bfloat16", "float32", "Ratio")
    with (
        tapeflow(options.program, folder, "bfloat16") as narrow,
        tapeflow(options.program, folder, "float32") as wide,
    ):
        for threads in options.threads:
            for ask in (narrow, wide):
                ask(f"threads {threads}")
                ask(f"decode {options.mode} {64 + options.rounds * TOKENS_IN_A_TURN}")
                ask("run 16")
            run = f"run {TOKENS_IN_A_TURN}"
            turns: list[Turn] = [partial(narrow, run), partial(wide, run)]
            quick, slow = milliseconds(turns, options.rounds, options.cpu_time)
            print_row(threads, quick, slow, f"{slow / quick:.2f}")
        small, large = (ask("peak")[0] / 1e6 for ask in (narrow, wide))
        print_row("Peak MB, with loading", small, large, f"{large / small:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("program")
    parser.add_argument(
        "--train", nargs="*", default=["distilbert/distilgpt2"], metavar="MODEL"
    )
    parser.add_argument(
        "--decode",
        nargs="*",
        default=["HuggingFaceTB/SmolLM2-135M-Instruct"],
        metavar="MODEL",
    )
    parser.add_argument(
        "--sizes", nargs="+", default=["1x64", "1x256", "4x128"], metavar="BATCHxLENGTH"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument(
        "--rounds", type=int, default=9, help="the most turns; large steps take fewer"
    )
    parser.add_argument("--mode", choices=["traced", "eager"], default="traced")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for one thread on a busy machine"
    )
    parser.add_argument(
        "--fused-gelu",
        action="store_true",
        help="replaces the GELU that GPT-2's config names by PyTorch's kernel",
    )
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    for model in options.train:
        compare_training(options, model)
    for model in options.decode:
        compare_decoding(options, model)


if __name__ == "__main__":
    main()
