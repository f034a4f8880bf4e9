"""Writes the values that the tests of step importance compare with.

They come from `ruptures`, scikit-learn, and numpy on the states of `transformers`.
Run it after record.py: python tests/reference/record_importance.py
"""

import json
from typing import Any

import numpy as np
import ruptures
import torch
from record import DATA, TINY
from scipy.special import xlogy
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModelForCausalLM, AutoTokenizer

MODELS = {"tiny-llama": str(TINY), "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
PROMPT = "Ann has 3 bags of 12 plums and eats 5. How many are left?\n"
STEPS = [
    "Each of the three bags holds twelve plums, so there are thirty-six of them to begin with, "
    "and nothing in the question says that any bag is short of one, or that one has more than twelve.\n",
    "a\n",
    "She eats five.\n",
    "So 36 - 5 = 31 are left.",
]


class Binomial(ruptures.base.BaseCost):
    model, min_size = "binomial", 2

    def __init__(self, trials: int) -> None:
        self.trials = trials

    def fit(self, signal: np.ndarray) -> "Binomial":
        self.signal = signal
        return self

    def error(self, start: int, end: int) -> float:
        hits, trials = self.signal[start:end].sum(), self.trials * (end - start)
        return float(-xlogy(hits, hits / trials) - xlogy(trials - hits, 1 - hits / trials))


def changepoints(random: np.random.Generator) -> list[Any]:
    trials, penalty = int(random.choice([10, 50, 100])), round(random.uniform(3, 8), 2)
    pieces = [random.binomial(trials, random.random(), random.integers(2, 14)) for _ in range(random.integers(2, 6))]
    hits = np.concatenate(pieces)
    ends = ruptures.Pelt(custom_cost=Binomial(trials), min_size=2, jump=1).fit(hits).predict(penalty)
    return [hits.tolist(), trials, penalty, ends[:-1]]


def regression(random: np.random.Generator, rows: int, width: int, penalty: float) -> list[Any]:
    plain = random.normal(size=(rows, width))
    targets = (plain[:, 0] + random.normal(size=rows) > 0.5).astype(int)
    columns = (plain * random.choice([0, 1, 100], width) + random.choice([0, 1000], width)).round(1)
    model = make_pipeline(StandardScaler(), LogisticRegression(alpha=penalty, tol=1e-10, max_iter=10_000))
    probabilities = model.fit(columns, targets).predict_proba(columns)[:, 1]
    return [columns.tolist(), targets.tolist(), penalty, probabilities.round(6).tolist()]


def centred_gram(states: np.ndarray) -> np.ndarray:
    centring = np.eye(len(states)) - 1 / len(states)
    gram = centring @ states @ states.T @ centring
    return gram / np.linalg.norm(gram)


def geometry(name: str) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(MODELS[name])
    model = AutoModelForCausalLM.from_pretrained(MODELS[name], dtype=torch.float32)
    prompt = tokenizer(PROMPT).input_ids
    response = tokenizer("".join(STEPS), add_special_tokens=False, return_offsets_mapping=True)
    with torch.no_grad():
        layers = model(torch.tensor([prompt + response.input_ids]), output_hidden_states=True).hidden_states
    states = torch.cat(layers)[:, len(prompt) :].double().numpy()
    step_of = np.searchsorted(
        np.cumsum([len(step) for step in STEPS]), [s for s, _ in response.offset_mapping], "right"
    )
    energies, spectra = [], []
    for step in range(len(STEPS)):
        grams = [centred_gram(layer[step_of == step]) for layer in states[1:]]
        energy = sum(1 - (a * b).sum() for a, b in zip(grams, grams[1:], strict=False))
        energies.append(round(energy, 6) if (step_of == step).sum() >= 3 else None)
        so_far = states[-1, step_of <= step]
        spectra.append(np.linalg.eigvalsh(so_far @ so_far.T)[::-1][:64].round(3).tolist())
    return {"model": name, "prompt": PROMPT, "response": "".join(STEPS), "sare": energies, "spectra": spectra}


def write(name: str, rows: list[Any]) -> None:
    (DATA / name).write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


if __name__ == "__main__":
    random = np.random.default_rng(0)
    write("ruptures.jsonl", [changepoints(random) for _ in range(60)])
    write("logistic.jsonl", [regression(random, 60, 6, 1.0), regression(random, 15, 40, 8.0)])
    write("sare.jsonl", [geometry(name) for name in MODELS])
