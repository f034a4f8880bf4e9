"""`cotlake.capture` of models that run in `transformers`, against dumps and against the models' own outputs.

Usage: python tests/capture.py PATH_TO_COTLAKE, with the Python of an environment that has the wheel, torch and peft.
"""

import contextlib
import tempfile
from pathlib import Path

import cotlake
import lab
import numpy as np
import peft
import torch
from transformers import AutoModelForCausalLM, MambaConfig, PreTrainedTokenizerFast

TINY, REAL = lab.DATA / "tiny-llama", "HuggingFaceTB/SmolLM2-135M-Instruct"
SCORES = """SELECT method, value FROM (SELECT trace_id, -1 AS step, method, value FROM scores
    UNION ALL SELECT trace_id, step, method, value FROM step_scores) own
    WHERE method NOT IN ('combined', 'sare_classifier', 'sare_by_position') ORDER BY method, trace_id, step"""


def load(name):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), PreTrainedTokenizerFast.from_pretrained(
        name
    )


def assert_alike(captured, dumped):
    ours, expected = captured.sql(SCORES), dumped.sql(SCORES)
    assert list(ours["method"]) == list(expected["method"])
    np.testing.assert_allclose(ours["value"], expected["value"], rtol=1e-4, atol=1e-4)
    ours, expected = captured.table(), dumped.table()
    assert list(ours["method"]) == list(expected["method"])
    for metric in ("auroc", "aupr", "fpr95", "prr", "auroc_diff_low"):
        np.testing.assert_allclose(ours[metric], expected[metric], atol=1e-4)
    for table in ("traces", "steps"):
        query = f"SELECT * FROM {table} ORDER BY 1, 2"
        assert captured.sql(query).to_arrow() == dumped.sql(query).to_arrow(), table


def refusal(call):
    try:
        call()
    except (cotlake.CotlakeError, ValueError, KeyboardInterrupt) as error:
        return repr(error)
    raise AssertionError("it was not refused")


def check_against_dumps(source):
    lengths = []
    for at, (name, rows) in enumerate(
        [(TINY, source), (TINY, lab.DATA / "traces.jsonl"), (REAL, lab.DATA / "traces.jsonl")]
    ):
        model, tokenizer = load(name)
        dumped = cotlake.dump(name, rows, f"dumped{at}", precision="f32")
        model.get_input_embeddings().register_forward_hook(lambda _, given, __: lengths.append(given[0].shape[1]))
        for chunk in (1024, 7) if name == TINY else (32,):
            lengths.clear()
            captured = cotlake.capture(model, tokenizer, rows, f"captured{at}-{chunk}", chunk=chunk)
            assert_alike(captured, dumped)
            # The check of whether the model takes chunks reads 16 tokens.
            assert max(lengths) <= max(chunk, 16)
            assert not any(Path(captured.path).glob("hidden/*"))


def check_resuming(source):
    model, tokenizer = load(TINY)
    calls = []

    def interrupt(*_):
        calls.append(1)
        if len(calls) == 30:
            raise KeyboardInterrupt

    model.register_forward_hook(interrupt)
    assert "KeyboardInterrupt" in refusal(lambda: cotlake.capture(model, tokenizer, source, "resumed"))
    kept = len(cotlake.open("resumed").sql("SELECT id FROM traces"))
    assert_alike(cotlake.capture(model, tokenizer, source, "resumed"), cotlake.open("dumped0"))
    # One call finds the model's sizes.
    assert kept > 0 and len(calls) == 30 + 1 + 60 - kept
    assert "no response" in refusal(lambda: cotlake.capture(model, tokenizer, [{"question": "Q"}], "empty"))
    assert "eval()" in refusal(lambda: cotlake.capture(model.train(), tokenizer, source, "training"))


def assert_has_own_outputs(model, tokenizer, source, store):
    """The first trace's last layer and log-probabilities, from one plain call."""
    store = cotlake.capture(model, tokenizer, source, store, keep="tokens", chunk=7, limit=3)
    first = "trace_id = (SELECT min(trace_id) FROM traces)"
    tokens = store.sql(f"SELECT token_id, logprob FROM tokens WHERE {first} ORDER BY position")
    ids = torch.tensor(tokens["token_id"].astype(np.int64))
    with torch.inference_mode():
        output = model(input_ids=ids[None], output_hidden_states=True)
    states = store.states(layer=-1, unit="tokens", where=first).matrix
    np.testing.assert_allclose(states, output.hidden_states[-1][0, -len(states) :], atol=1e-4)
    logprobs = output.logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[-len(states) :, 0]
    np.testing.assert_allclose(tokens["logprob"][-len(states) :], logprobs, atol=1e-4)


def check_other_models(source):
    torch.manual_seed(0)
    model, tokenizer = load(TINY)
    mamba = AutoModelForCausalLM.from_config(MambaConfig(vocab_size=336, hidden_size=16, num_hidden_layers=3))
    assert_has_own_outputs(mamba.eval(), tokenizer, source, "mamba")
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)).eval()
    assert_has_own_outputs(adapted, tokenizer, source, "adapted")
    store = cotlake.open("adapted")
    assert "--supervisor" in refusal(lambda: store.measure("answers"))
    store.measure("answers", supervisor=TINY)
    with adapted.disable_adapter():
        assert "revision" in refusal(lambda: cotlake.capture(adapted, tokenizer, source, "adapted"))


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    sums = lab.write_sums(Path("in.jsonl"), 60)
    for check in (check_against_dumps, check_resuming, check_other_models):
        check(sums)
print("A capture has a dump's scores")
