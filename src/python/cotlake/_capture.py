"""Filling a store from a running model of `transformers`."""

import hashlib
import inspect
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._flags import Flag, Input, Location, flags_of, sources
from ._reporter import Reporter
from ._store import Store

Matrix = NDArray[np.float32]
# These families leave out the embedding's states, and give the last block's both before and after the final norm.
WITHOUT_EMBEDDING = ("mamba", "falcon_mamba", "rwkv")
ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
# The values of each tensor that go into a model's fingerprint.
SAMPLED_VALUES = 1024
# The entries of a configuration that change no state.
IDLE_SETTINGS = ("transformers_version", "use_cache", "output_hidden_states", "pad_token_id")
NO_LIMIT = 2**31


@dataclass
class Description:
    name: str
    revision: str
    tokenizer: str
    layers: int
    width: int
    vocabulary: int
    context: int


def array(tensor: Any) -> Matrix:
    return np.ascontiguousarray(tensor.cpu().float().numpy())


class Runner:
    """Reads traces with a model."""

    def __init__(self, model: Any, chunk: int) -> None:
        self.model, self.chunk = model, chunk
        self.config = model.config.get_text_config()
        # An adapter's wrapper passes on whatever arguments it gets.
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        self.parameters = inspect.signature(inner.forward).parameters
        # Older releases of `transformers`, and models that bring their own code, use the second name.
        self.cache_name = "cache" if "cache" in self.parameters else "past_key_values"
        kinds = set(getattr(self.config, "layer_types", None) or [])
        self.is_recurrent = self.config.model_type in WITHOUT_EMBEDDING or not kinds <= ATTENTION_LAYERS

    def forward(self, tokens: list[int], scored: int, **arguments: Any) -> tuple[Any, Any, Any]:
        """The states as (tokens, layers, width), the logits of at least the last `scored` tokens, and the cache."""
        import torch

        if "logits_to_keep" in self.parameters:
            arguments["logits_to_keep"] = max(scored, 1)
        with torch.inference_mode():
            ids = torch.tensor([tokens], device=self.model.device)
            output = self.model(input_ids=ids, output_hidden_states=True, **arguments)
            if "logits" not in output:
                raise TypeError("the model has no head; load it with AutoModelForCausalLM")
            layers = list(output.hidden_states)
            if self.config.model_type in WITHOUT_EMBEDDING:
                layers = [self.model.get_input_embeddings()(ids), *layers[:-2], layers[-1]]
            states = torch.stack([layer[0].cpu() for layer in layers], dim=1)
            return states, output.logits[0], output.get(self.cache_name)

    @cached_property
    def takes_chunks(self) -> bool:
        """Whether a trace gives the same states in chunks as in one call.

        It does not if the rotary embedding depends on the length, and it may not if layers are recurrent.
        """
        rope = str(getattr(self.config, "rope_parameters", None) or getattr(self.config, "rope_scaling", None))
        if self.cache_name not in self.parameters or self.is_recurrent or "longrope" in rope or "dynamic" in rope:
            return False
        tokens = list(range(5, 21))
        whole, _, _ = self.forward(tokens, 1, use_cache=False)
        cache = self.forward(tokens[:8], 1, use_cache=True)[2]
        if cache is None:
            return False
        try:
            rest, _, _ = self.forward(tokens[8:], 1, use_cache=True, **{self.cache_name: cache})
        except (RuntimeError, ValueError):
            return False
        error = np.linalg.norm(array(rest) - array(whole[8:]), axis=2) / np.linalg.norm(array(whole[8:]), axis=2)
        return bool(np.median(error[:, -1]) < (1e-3 if whole.element_size() >= 4 else 0.05))

    def read(self, tokens: list[int], prompt: int) -> Iterator[tuple[Matrix, Matrix]]:
        in_chunks = len(tokens) > self.chunk and self.takes_chunks
        size, cache = self.chunk if in_chunks else len(tokens), None
        for start in range(0, len(tokens), size):
            own = tokens[start : start + size]
            past: dict[str, Any] = {} if cache is None else {self.cache_name: cache}
            scored = start + len(own) - max(start, prompt - 1)
            states, logits, cache = self.forward(own, scored, use_cache=in_chunks, **past)
            yield array(states), array(logits)

    def fingerprint(self) -> str:
        """Tells models apart by their settings, some values of every tensor, and the adapters that are switched on."""
        digest = hashlib.blake2b(digest_size=16)
        settings = {
            key: own for key, own in self.config.to_dict().items() if key[0] != "_" and key not in IDLE_SETTINGS
        }
        digest.update(json.dumps(settings, sort_keys=True, default=str).encode())
        for name, tensor in self.model.state_dict().items():
            digest.update(f"{name} {getattr(tensor, 'shape', '')} {getattr(tensor, 'dtype', '')}".encode())
            if hasattr(tensor, "is_meta") and not tensor.is_meta:
                values = tensor.detach().flatten()
                digest.update(array(values[:: len(values) // SAMPLED_VALUES | 1]).tobytes())
        for module in self.model.modules():
            if isinstance(getattr(module, "disable_adapters", None), bool):
                scaling = getattr(module, "scaling", None)
                digest.update(f"{module.disable_adapters} {module.active_adapters} {scaling}".encode())
        return digest.hexdigest()

    def describe(self, name: str | None, tokenizer: str) -> Description:
        states, logits, _ = self.forward([0], 1, use_cache=False)
        given = self.model.config.name_or_path or self.config.model_type
        name = name or (os.path.basename(os.path.abspath(given)) if os.path.isdir(given) else given)
        context = getattr(self.config, "max_position_embeddings", None) or NO_LIMIT
        _, layers, width = states.shape
        return Description(name, self.fingerprint(), tokenizer, layers, width, logits.shape[-1], context)


def capture(
    model: Any,
    tokenizer: Any,
    input: Input,
    store: Location,
    *,
    name: str | None = None,
    chunk: int = 1024,
    **flags: Flag,
) -> Store:
    """Has a causal model of `transformers` read an input's responses, and stores what a dump would.

    It runs `chunk` tokens at a time, and resumes as a dump does. `name` is the model's name in tables. The other
    keywords are the flags of `cotlake dump` for reading the input and for prompts, and `keep`, `layers`, `dtype`,
    `limit` and `part`.
    """
    if model.training:
        raise ValueError("the model is in training mode, so dropout would change its states; call model.eval() first")
    if chunk < 1:
        raise ValueError("chunk must be at least 1")
    runner, filled = Runner(model, chunk), Store(store)
    with TemporaryDirectory() as files, TemporaryDirectory() as rows, Reporter() as reporter:
        tokenizer.save_pretrained(files)
        keys = flags_of({**flags, "input": sources(input, rows), "store": filled})
        _native.capture(reporter, runner.describe(name, files), runner.read, keys)
    return filled
