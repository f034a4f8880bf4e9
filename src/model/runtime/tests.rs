//! The graph for a GPU, run on the CPU and compared with the graph that has cotlake's operators.

use std::collections::BTreeMap;

use prost::Message;

use super::{Edit, Network, Patch, Span};
use crate::convert;
use crate::onnx::{Element, Model, Tensor};
use crate::weights_file::{Converted, Storage, WEIGHTS_FILE};
use crate::{Checkpoint, Device, Precision, Setup, Variant, Weights, graph};

const MODELS: [&str; 5] = [
    "architectures/qwen2",
    "architectures/qwen3",
    "architectures/llama-biased",
    "architectures/smollm3",
    "tiny-gpt2",
];
const SETUP: Setup = Setup { variant: Variant::Patchable, precision: Precision::F32, device: Device::Cpu };

fn converted(name: &str, storage: Storage) -> (Checkpoint, Converted, tempfile::TempDir) {
    let path = format!("{}/../../tests/data/{name}", env!("CARGO_MANIFEST_DIR"));
    let checkpoint = Checkpoint::find(&path, None, &Default::default()).unwrap();
    let weights = Weights::open(&checkpoint.weight_files().unwrap()).unwrap();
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
        for build in [graph::body, graph::head] {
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
