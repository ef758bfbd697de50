"""Compares examples/lora with PyTorch: tokens, logits, LoRA and the cache.

    ninja -C build tests/language-model-probe
    python tests/models/check_language_model.py build/tests/language-model-probe

It needs torch, transformers and peft. It fetches distilgpt2 and SmolLM2 unless
given folders. It exits with 1 if a check fails, and 77 if it cannot fetch a model.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import huggingface_hub
import peft
import safetensors.torch
import tokenizers
import torch
import transformers

TOLERANCE = 1e-4
LEARNING_RATE = 1e-3
CANNOT_FETCH = 77
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

PROSE = """The keeper of the lighthouse wrote in his book every evening. He noted the
wind, the state of the lamp, and the ships that had passed. "It's been a quiet week,"
he wrote on 12 March 1897, "and I've had time to mend the boat." Nobody read the book
until the storm, when they'd need all of it.
"""
ODD_TEXT = (
    "naïve café e\u0301 Straße Ελληνικά русский עברית العربية हिन्दी ไทย "
    "日本語、中文。한국어 "
    "👩\u200d👩\u200d👧 🇫🇷 ½ x² Ⅳ ٣٤٥ 3.14159 1,000,000 don't DON'T 'tis ''ll we're' "
    "a  b   c\t\td \n\n e\r\nf\u00a0\u00a0g\u3000h\u2028 "
    "\x00\x04\x1c\x7f\x85\xad\ufeff\U0010ffff"
    "<|endoftext|> <|im_start|>user<|im_end|><|endoftext <<|endoftext|>> "
    + "=" * 3000
    + "ab" * 500
)


def varied_text() -> str:
    """Prose to train on, and then much that is hard to tokenise."""
    draw = random.Random(1)
    pieces = [
        " ",
        "  ",
        "\n",
        "\t",
        "'",
        "'s",
        "'re",
        "'LL",
        "'\u017f",
        "\r",
        "a",
        "the",
        "1",
        "23",
        ".",
        "é",
        "<|endoftext|>",
    ]

    def piece() -> str:
        if draw.random() < 0.6:
            return draw.choice(pieces)
        code = draw.randrange(draw.choice([0x100, 0x3400, 0x20000, 0x110000]))
        return "" if 0xD800 <= code < 0xE000 else chr(code)

    return PROSE * 12 + ODD_TEXT + "".join(piece() for _ in range(50_000)) + "  "


def folder_of(model: str) -> str:
    if Path(model).is_dir():
        return model
    try:
        files = ["config.json", "tokenizer.json", "model.safetensors"]
        paths = [Path(huggingface_hub.hf_hub_download(model, file)) for file in files]
    except Exception as error:
        print(
            f"Cannot fetch {model} from huggingface.co, so nothing was checked: {error}"
        )
        sys.exit(CANNOT_FETCH)
    return str(paths[0].parent)


def llama3_tokenizer(gpt2: Path) -> tokenizers.Tokenizer:
    """Llama 3's algorithm. With few of GPT-2's merges, whole words matter."""
    content = json.loads(gpt2.read_bytes())
    content["model"].update(
        type="BPE", ignore_merges=True, merges=content["model"]["merges"][:20_000]
    )
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(content))
    splitters, processors = tokenizers.pre_tokenizers, tokenizers.processors
    tokenizer.pre_tokenizer = splitters.Sequence(
        [
            splitters.Split(tokenizers.Regex(LLAMA3_PATTERN), "isolated"),
            splitters.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    first = "<|endoftext|>"
    template = processors.TemplateProcessing(
        single=f"{first} $A", special_tokens=[(first, tokenizer.token_to_id(first))]
    )
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def save_random_llama3(folder: Path, tokenizer: tokenizers.Tokenizer) -> None:
    """Unlike SmolLM2 it is in shards, in float16, untied, and has deeper heads."""
    torch.manual_seed(1)
    config = transformers.LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=24,
        intermediate_size=40,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=10,
        initializer_range=0.2,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 300.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 40,
        },
    )
    transformers.LlamaForCausalLM(config).half().save_pretrained(
        folder, max_shard_size="1MB"
    )
    tokenizer.save(str(folder / "tokenizer.json"))


def train(model: torch.nn.Module, batches: torch.Tensor) -> torch.Tensor:
    adam = torch.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad], lr=LEARNING_RATE
    )
    losses = []
    for batch in batches:
        logits = model(input_ids=batch[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), batch[:, 1:].flatten()
        )
        loss.backward()
        adam.step()
        adam.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def report(what: str, holds: bool) -> bool:
    print(f"  {'ok    ' if holds else 'FAILED'} {what}", flush=True)
    return holds


def agree(what: str, ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    if ours.shape != theirs.shape:
        return report(f"{what}: shape {ours.shape}, not {theirs.shape}", False)
    error, largest = (ours - theirs).abs().max(), theirs.abs().max()
    return report(
        f"{what}: off by at most {error:.1e}, in values of up to {largest:.1f}",
        bool(error <= TOLERANCE),
    )


def check(probe: str, name: str, folder: str, batch: int, length: int) -> bool:
    print(name, flush=True)
    text = varied_text()
    base = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32
    )
    with tempfile.TemporaryDirectory() as work:
        Path(work, "text.txt").write_bytes(text.encode())
        sizes = ["--batch", str(batch), "--length", str(length)]
        subprocess.run(
            [
                probe,
                folder,
                "--work",
                work,
                *sizes,
                "--learning-rate",
                str(LEARNING_RATE),
            ],
            check=True,
        )
        ours = safetensors.torch.load(Path(work, "results.safetensors").read_bytes())
        # Evaluation mode turns dropout off.
        model = peft.PeftModel.from_pretrained(base, work, is_trainable=True).eval()
    tokens = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids
    # GPT-2's logits reach 100, where PyTorch's own float32 is 1e-4 from its float64.
    with torch.no_grad():
        single = model(input_ids=ours["batches"][0]).logits
        logits = model.double()(input_ids=ours["batches"][0]).logits
    print(
        f"         PyTorch's float32 logits are {(single - logits).abs().max():.1e} "
        f"from its float64, and {(single - ours['logits']).abs().max():.1e} from ours"
    )
    losses = train(model.float(), ours["batches"])
    cached, uncached = ours["cached"], ours["uncached"]
    checks = [
        report(f"{len(tokens)} tokens", ours["tokens"].tolist() == tokens),
        agree("logits, against float64", ours["logits"], logits),
        agree(
            f"{len(losses)} losses, from {losses[0]:.3f} to {losses[-1]:.3f}",
            ours["losses"],
            losses,
        ),
        agree("logits with and without the cache", cached, uncached),
        report(
            "the tokens that they choose",
            torch.equal(cached.argmax(-1), uncached.argmax(-1)),
        ),
    ]
    return all(checks)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("probe")
    parser.add_argument(
        "--gpt2", default="distilbert/distilgpt2", metavar="NAME_OR_FOLDER"
    )
    parser.add_argument(
        "--llama",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        metavar="NAME_OR_FOLDER",
    )
    options = parser.parse_args()
    gpt2, llama = folder_of(options.gpt2), folder_of(options.llama)
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", "fan_in_fan_out")
    with tempfile.TemporaryDirectory() as small:
        save_random_llama3(Path(small), llama3_tokenizer(Path(gpt2, "tokenizer.json")))
        checks = [
            check(options.probe, options.gpt2, gpt2, batch=2, length=16),
            check(options.probe, options.llama, llama, batch=1, length=16),
            check(options.probe, "a random Llama 3", small, batch=2, length=8),
        ]
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
