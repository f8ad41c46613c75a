"""Watches a real language model as PyTorch runs it on the CPU: as it is, and with one bad layer planted.

Needs `pip install transformers`. Usage: python -m benchmarks.real_model [MODEL]
"""

import sys
import time
from collections import Counter
from functools import partial
from itertools import product

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import gemmcheck
from gemmcheck.wording import table_lines

PROMPT = (
    "A matrix product adds up many small terms, and the order in which a GPU adds them changes the last bits"
    " of the result. Explain to a new engineer how to tell that kind of harmless difference from a real bug."
)
COLUMNS = ("dtype", "attention", "linear", "other", "failed", "same logits", "seconds", "with a bad layer")


def without_last_step(layer: torch.nn.Linear, x: torch.Tensor) -> torch.Tensor:
    """A kernel that drops the last step of k. It works in NumPy, where PyTorch sees no product."""
    a, b = (side.float().numpy()[..., :-1] for side in (x, layer.weight))
    bias = 0 if layer.bias is None else layer.bias.float()
    return (torch.from_numpy(a @ b.T) + bias).to(x.dtype)


@torch.no_grad()
def main(name: str = "HuggingFaceTB/SmolLM2-135M") -> int:
    inputs = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    rows, all_right = [COLUMNS], True
    for dtype, attention in product(("bfloat16", "float32"), ("eager", "sdpa")):
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, attn_implementation=attention)
        start = time.perf_counter()
        with gemmcheck.watch(model) as seen:
            logits = model(**inputs).logits
        seconds = time.perf_counter() - start
        is_same = torch.equal(logits, model(**inputs).logits)

        layers = [(path, x) for path, x in model.named_modules() if isinstance(x, torch.nn.Linear)]
        path, layer = layers[len(layers) // 2]
        layer.forward = partial(without_last_step, layer)
        with gemmcheck.watch(model) as planted:
            model(**inputs)
        found = [result.name for result in planted.failures]
        print(f"{dtype}, {attention}\n{seen}\nwith a bad {path}:\n{planted}\n", flush=True)

        linear = Counter(result.operator for result in seen.results)["linear"]
        figures = (linear, len(seen.results) - linear, len(seen.failures), is_same, round(seconds))
        rows.append((dtype, attention, *map(str, figures), ", ".join(found) or "missed"))
        all_right &= bool(seen) and is_same and linear == len(layers) and found == [path]
    print(f"{name}, {inputs.input_ids.numel()} tokens", *table_lines(rows), sep="\n")
    return int(not all_right)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
