"""The four kinds of input."""

import math
import random
from functools import cache

import torch
from torch import Tensor

MODEL = "HuggingFaceTB/SmolLM2-135M"
HEAD = 64
_TEXT = (
    "The harbour was empty when the ferry came in, and the passengers had to carry their own bags up the"
    " hill. At the top stood a small hotel, built in 1887, whose owner kept bees and a record of every storm."
    ' She showed us the ledger after dinner. "On 14 March the wind reached 96 km/h," she read, "and took the'
    ' roof off the school." Nobody was hurt, because it was a Sunday.\n\ndef mean(values):\n    return'
    " sum(values) / len(values)\n\nThe mean of her figures has risen by about 3% in each decade, although the"
    " instruments have changed twice, and she does not trust the newest one at all."
)


class Random:
    """Normally distributed activations, and weights that keep their size."""

    def __init__(self, dtype: torch.dtype, rng: random.Random) -> None:
        self.dtype, self.rng = dtype, rng
        self.generator = torch.Generator().manual_seed(rng.getrandbits(32))

    def values(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator)

    def activations(self, m: int, k: int, layer: str = "down_proj") -> Tensor:
        return self.values(m, k).to(self.dtype)

    def weights(self, n: int, k: int, layer: str = "down_proj") -> Tensor:
        return (self.values(n, k) / math.sqrt(k)).to(self.dtype)

    def heads(self, queries: int, keys: int) -> list[Tensor]:
        """Q with four heads, and K and V with two, each as [1, heads, tokens, HEAD]."""
        return [self.values(1, *shape, HEAD).to(self.dtype) for shape in ((4, queries), (2, keys), (2, keys))]


class Constant(Random):
    """One value in each tensor, so that roundings all go the same way."""

    def values(self, *shape: int) -> Tensor:
        return torch.full(shape, self.rng.uniform(0.3, 1.5))

    def weights(self, n: int, k: int, layer: str = "down_proj") -> Tensor:
        return (self.values(n, k) * 2 / k).to(self.dtype)


class Outliers(Random):
    """One value in 200 is 20 times as large, and so is one channel of the activations."""

    def values(self, *shape: int) -> Tensor:
        return super().values(*shape) * torch.where(
            torch.rand(shape, generator=self.generator) < 0.005, 20, 1
        )

    def activations(self, m: int, k: int, layer: str = "down_proj") -> Tensor:
        x = super().activations(m, k)
        x[:, self.rng.randrange(k)] = 20 * super().values(m)
        return x


class Model(Random):
    """The leading rows and columns of the tensors in one block of a language model, drawn at random."""

    def __init__(self, dtype: torch.dtype, rng: random.Random) -> None:
        super().__init__(dtype, rng)
        self._block = rng.choice(_blocks())

    def activations(self, m: int, k: int, layer: str = "down_proj") -> Tensor:
        return self._block[f"{layer} input"][:m, :k].to(self.dtype).contiguous()

    def weights(self, n: int, k: int, layer: str = "down_proj") -> Tensor:
        return self._block[layer][:n, :k].to(self.dtype).contiguous()

    def heads(self, queries: int, keys: int) -> list[Tensor]:
        q, k, v = (self._block[name][:, :, :keys].to(self.dtype) for name in "qkv")
        shared = [0, k.shape[1] // 3]  # three query heads share a key head, which may have been repeated
        return [q[:, [0, 1, 3, 4], -queries:], k[:, shared], v[:, shared]]


INPUTS = {"random": Random, "constant": Constant, "outliers": Outliers, "model": Model}


@cache
def _blocks() -> list[dict[str, Tensor]]:
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(MODEL, dtype=torch.float32, attn_implementation="sdpa")
    layers = {layer.weight: name.rpartition(".")[2] for name, layer in model.named_modules() if "mlp." in name
              and isinstance(layer, torch.nn.Linear)}  # fmt: skip
    blocks: list[dict[str, Tensor]] = []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.nn.functional.scaled_dot_product_attention:
                blocks.append(dict(zip("qkv", args, strict=False)))
            elif function is torch.nn.functional.linear and (name := layers.get(args[1])):
                blocks[-1] |= {f"{name} input": args[0][0], name: args[1].detach()}
            return function(*args, **kwargs or {})

    tokens = AutoTokenizer.from_pretrained(MODEL)(_TEXT, return_tensors="pt")
    with torch.no_grad(), Recorder():
        model(**tokens)
    return blocks
