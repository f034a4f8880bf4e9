//! A model's several ways to compute the same values, compared. The graph for a GPU runs on the CPU here.

use std::collections::BTreeMap;

use prost::Message;

use super::{Edit, Network, Patch, Sequence, Span};
use crate::convert;
use crate::onnx::{Element, Model, Tensor};
use crate::weights_file::{Converted, Storage, WEIGHTS_FILE};
use crate::{Checkpoint, Device, Precision, Setup, Unembedding, Variant, graph};

const MODELS: [&str; 14] = [
    "architectures/qwen2",
    "architectures/qwen3",
    "architectures/qwen3-moe",
    "architectures/llama-biased",
    "architectures/smollm3",
    "architectures/gemma2",
    "architectures/gemma3",
    "architectures/phi3",
    "architectures/olmo3",
    "architectures/granite",
    "architectures/gpt-neox",
    "architectures/gpt-oss",
    "architectures/gpt-oss-mxfp4",
    "tiny-gpt2",
];
const SETUP: Setup = Setup { variant: Variant::Patchable, precision: Precision::F32, device: Device::Cpu };

fn converted(name: &str, storage: Storage) -> (Checkpoint, Converted, tempfile::TempDir) {
    let path = format!("{}/../../tests/data/{name}", env!("CARGO_MANIFEST_DIR"));
    let checkpoint = Checkpoint::find(&path, None, &Default::default()).unwrap();
    let weights = checkpoint.weights(|_| true).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let converted = convert::write(&checkpoint.architecture, &weights, storage, folder.path()).unwrap();
    (checkpoint, converted, folder)
}

/// The states and logits of a prefill, a fork, uneven spans and decoding beside an idle slot, with patches.
fn exercise(network: &mut Network) -> Vec<f32> {
    let tokens = Vec::from_iter((0..70).map(|at| 2 + at * 7 % 300));
    let shift = vec![0.5; network.architecture().hidden_size];
    let patch = |token, edit| [Patch { layer: 1, token, edit, values: &shift }];
    let span = |slot, range: std::ops::Range<usize>| Span { slot, tokens: &tokens[range] };
    let mut cache = network.cache(1).unwrap();
    let mut values = network.forward(&mut cache, &[span(0, 0..70)], &[]).unwrap().values().to_vec();
    let mut cache = cache.fork(0, &[70, 9, 33]).unwrap();
    for (spans, patches) in [
        ([span(2, 5..9), span(1, 0..2)], patch(5, Edit::Add)),
        ([span(2, 3..4), span(0, 8..9)], patch(0, Edit::Replace)),
        ([span(1, 6..7), span(2, 1..2)], patch(1, Edit::Add)),
    ] {
        values.extend(network.forward(&mut cache, &spans, &patches).unwrap().values());
    }
    let logits = network.logits(&values[values.len() - 2 * shift.len()..]).unwrap();
    [&values, logits.values()].concat()
}

#[test]
fn onnx_runtimes_operators_and_cotlakes_give_the_same_values() {
    for name in MODELS {
        let [ours, theirs] = [Storage::Exact, Storage::Plain(Element::Float)].map(|storage| {
            let (checkpoint, weights, _folder) = converted(name, storage);
            exercise(&mut Network::of_weights(&checkpoint, &weights, SETUP, 2).unwrap())
        });
        let apart = ours.iter().zip(&theirs).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        assert!(ours.len() == theirs.len() && apart < 1e-4, "{name}: {apart}");
    }
}

#[test]
fn the_head_without_a_graph_gives_the_graphs_logits() {
    for name in MODELS {
        let (checkpoint, weights, _folder) = converted(name, Storage::Exact);
        let mut state = Vec::from_iter((0..checkpoint.architecture.hidden_size).map(|at| (at as f32).sin()));
        let logits = Network::of_weights(&checkpoint, &weights, SETUP, 1).unwrap().logits(&state).unwrap();
        let head = Unembedding::read(&checkpoint).unwrap();
        head.normalise(&mut state);
        assert!(
            head.logits(&state)[0].iter().zip(logits.values()).all(|(a, b)| (a - b).abs() < 1e-5),
            "{name}"
        );
    }
}

#[test]
fn queries_on_both_sides_of_longropes_limit_score_as_each_does_alone() {
    let (checkpoint, weights, _folder) = converted("architectures/phi3", Storage::Exact);
    let network = &mut Network::of_weights(&checkpoint, &weights, SETUP, 2).unwrap();
    let query = |length: u32| (Vec::from_iter((0..length).map(|at| 2 + at * 7 % 300)), &[5, 6, 7][..]);
    let queries = [30, 62, 63, 90, 64, 20, 61].map(query);
    let together = Sequence::new(network, 7).unwrap().logprobs(network, queries.clone()).unwrap();
    let alone =
        queries.map(|query| Sequence::new(network, 512).unwrap().logprobs(network, [query]).unwrap()[0]);
    assert_eq!(together, alone);
}

/// A graph's operators apart from casts, and the bytes of each of its weights.
fn contents(graph: &[u8], weights: &Converted) -> (Vec<String>, BTreeMap<String, Vec<u8>>) {
    let graph = Model::decode(graph).unwrap().graph.unwrap();
    let file = std::fs::read(weights.folder.join(WEIGHTS_FILE)).unwrap();
    let weight = |bytes| {
        let tensor = Tensor::decode(bytes).unwrap();
        let number =
            |key| tensor.external_data.iter().find(|entry| entry.key == key)?.value.parse::<usize>().ok();
        Some((tensor.name.clone(), file[number("offset")?..][..number("length")?].to_vec()))
    };
    let operators = graph.nodes.into_iter().map(|node| node.operator).filter(|name| name != "Cast");
    (operators.collect(), graph.initializers.into_iter().filter_map(weight).collect())
}

/// The CPU cannot run the GPU's bf16 graphs, so they are compared with the float32 ones of the test above.
#[test]
fn the_gpus_graphs_are_the_float32_ones_with_rounded_weights() {
    for name in MODELS {
        let [exact, rounded] =
            [Element::Float, Element::Bfloat16].map(|element| converted(name, Storage::Plain(element)));
        let body = |model: &_, weights: &_, variant| graph::body(model, weights, variant, Precision::Bf16);
        for build in [body, graph::head] {
            let [(operators, mut weights), found] = [&exact, &rounded].map(|(checkpoint, weights, _)| {
                contents(&build(&checkpoint.architecture, weights, SETUP.variant).unwrap(), weights)
            });
            // Rounds float32 to the nearest bf16, with ties to even.
            let round = |bits: u32| ((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as u16;
            for bytes in weights.values_mut() {
                let words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
                *bytes = words.flat_map(|word| round(word).to_le_bytes()).collect();
            }
            assert!(!weights.is_empty() && found == (operators, weights), "{name}");
        }
        // ONNX Runtime checks all types and shapes before it looks for kernels, so a missing CPU kernel is the
        // only error allowed.
        if let Err(fault) = Network::of_weights(&rounded.0, &rounded.1, SETUP, 1) {
            let fault = format!("{fault:#}");
            assert!(fault.contains("find an implementation") || fault.contains("find kernel"), "{fault}");
        }
    }
}
