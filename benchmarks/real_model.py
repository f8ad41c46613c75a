"""Checks every linear layer of a real language model, as PyTorch runs it on the CPU in bf16.

Needs `pip install transformers`. Usage: python -m benchmarks.real_model [MODEL]
"""

import sys
from collections import Counter

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import gemmcheck

PROMPT = (
    "A matrix product adds up many small terms, and the order in which a GPU adds them changes the last bits"
    " of the result. Explain to a new engineer how to tell that kind of harmless difference from a real bug."
)


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> int:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    right: Counter[str] = Counter()
    wrong: Counter[str] = Counter()

    def check(layer: torch.nn.Linear, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        (x,), weight = inputs, layer.weight
        checker = gemmcheck.Checker(x, weight.T, bias=layer.bias)
        right[checker.check(output).verdict] += 1
        wrong[checker.check(torch.nn.functional.linear(x[..., :-1], weight[:, :-1], layer.bias)).verdict] += 1

    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(check)
    with torch.no_grad():
        model(**AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt"))
    print(f"{name}\nas PyTorch computes them: {dict(right)}\nwith the last step of k dropped: {dict(wrong)}")
    return int(set(right) != {"expected"} or "expected" in wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
