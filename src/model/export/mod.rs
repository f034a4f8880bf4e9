//! A model that came as an ONNX file. Its graph is split, in memory, into a body that outputs every layer's
//! hidden states and a head that turns hidden states into logits.

mod interface;
mod stream;
mod wiring;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use prost::Message;

use crate::graph::{LOGITS, STATES};
use crate::onnx::{Element, Graph, Model, Tensor};
use crate::{Architecture, Repository, Variant};
pub use interface::Interface;
use stream::Stream;
use wiring::Wiring;

/// Operators of dynamic quantisation, which uses one scale for all tokens of a call.
const DYNAMIC: [&str; 3] = ["DynamicQuantizeLinear", "DynamicQuantizeMatMul", "QAttention"];

/// An ONNX export that has been parsed but not yet loaded into ONNX Runtime.
pub struct Export {
    /// The ONNX model with its graph taken out: the IR version, operator sets and functions.
    shell: Model,
    graph: Graph,
    /// The ONNX file, followed by its external data files.
    pub files: Vec<PathBuf>,
    /// The folder of the external data files, with symbolic links resolved.
    pub data_folder: PathBuf,
}

fn read(path: &Path) -> Result<Model> {
    // SAFETY: as with any program that maps a model, the file must not be rewritten while it runs.
    let map = unsafe { memmap2::Mmap::map(&File::open(path)?)? };
    Ok(Model::decode(Bytes::from_owner(map))?)
}

impl Export {
    /// Reads the file `name`, and finds its external data.
    pub fn open(repository: &Repository, name: &str) -> Result<Self> {
        let path = repository.file(name)?;
        let damaged = || format!("{} is not a whole ONNX file; fetch or export it again", path.display());
        let mut shell = read(&path).with_context(damaged)?;
        let mut graph = shell.graph.take().with_context(damaged)?;
        let mut data = BTreeMap::<String, PathBuf>::new();
        for bytes in &mut graph.initializers {
            let mut tensor = Tensor::decode(bytes.clone()).with_context(damaged)?;
            let number = |key: &str| {
                tensor.external_data.iter().find(|entry| entry.key == key)?.value.parse::<u64>().ok()
            };
            let end = number("offset").unwrap_or(0).saturating_add(number("length").unwrap_or(0));
            let Some(location) = tensor.external_data.iter_mut().find(|entry| entry.key == "location") else {
                continue;
            };
            if !data.contains_key(&location.value) {
                let beside = Path::new(name).with_file_name(&location.value);
                // ONNX Runtime follows no symbolic link out of a model's folder, and the hub's cache is made
                // of such links, so the path is resolved here.
                data.insert(
                    location.value.clone(),
                    repository.file(&beside.to_string_lossy())?.canonicalize()?,
                );
            }
            let file = &data[&location.value];
            ensure!(
                file.metadata()?.len() >= end,
                "{} is cut short; fetch or export it again",
                file.display()
            );
            location.value = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
            *bytes = tensor.encode_to_vec().into();
        }
        let files: Vec<PathBuf> = [path].into_iter().chain(data.into_values()).collect();
        let data_folder = files[files.len() - 1].parent().unwrap_or(Path::new(".")).to_owned();
        ensure!(
            files[1..].iter().all(|file| file.parent() == Some(&data_folder)),
            "the external data of {name} lies in several folders; put it in one"
        );
        let export = Self { shell, graph, files, data_folder };
        if export.depends_on_batch() {
            repository.events.warn(format!(
                "{name} rounds all tokens of a call by one scale, so a token's states depend on later ones and on --chunk; \
                 each trace runs alone, but prefer the checkpoint with --precision int8"
            ));
        }
        Ok(export)
    }

    fn depends_on_batch(&self) -> bool {
        self.graph.nodes.iter().any(|node| DYNAMIC.contains(&node.operator.as_str()))
    }

    /// Drops the nodes, weights and inputs that a graph's outputs do not need. Returns the serialised model
    /// and the pruned graph.
    fn pruned(&self, mut graph: Graph) -> (Vec<u8>, Graph) {
        let outputs: Vec<&str> = graph.outputs.iter().map(|output| output.name.as_str()).collect();
        let needed = Wiring::new(&graph).ancestors(&outputs);
        let mut index = 0..;
        graph.nodes.retain(|_| index.next().is_some_and(|index| needed.contains(&index)));
        let read: HashSet<String> = graph.nodes.iter().flat_map(|node| node.reads()).collect();
        let name = |bytes: &Bytes| Tensor::decode(bytes.clone()).unwrap_or_default().name;
        graph.initializers.retain(|bytes| read.contains(&name(bytes)));
        // Older files list their weights among their inputs.
        let weights: HashSet<String> = graph.initializers.iter().map(name).collect();
        graph.inputs.retain(|input| read.contains(&input.name) && !weights.contains(&input.name));
        let mut model = self.shell.clone();
        model.graph = Some(graph.clone());
        (model.encode_to_vec(), graph)
    }

    /// Splits the graph into a body, which outputs every layer's hidden states, and a head. Returns both as
    /// serialised models, with the body's interface.
    pub fn split(&self, model: &Architecture, variant: Variant) -> Result<([Vec<u8>; 2], Interface)> {
        let mut graph = self.graph.clone();
        let Stream { mut layers, normed, logits } = Stream::expose(&mut graph, model.num_layers)?;
        if variant.is_normed() {
            layers[model.num_layers] = normed;
        }
        let (mut body, mut head, cut) = (graph.clone(), graph, &layers[model.num_layers]);

        body.outputs.retain(|output| output.name.starts_with("present"));
        body.integers("cotlake.rows", &[-1, model.hidden_size as i64]);
        let taps: Vec<String> = (0..layers.len()).map(|layer| format!("cotlake.layer.{layer}")).collect();
        for (layer, tap) in layers.iter().zip(&taps) {
            body.node("Reshape", &[layer, "cotlake.rows"], &[tap]);
        }
        body.node("Concat", &taps.iter().map(String::as_str).collect::<Vec<_>>(), &[STATES]).int("axis", 1);
        body.output(STATES, Element::Float, "");

        head.nodes.retain(|node| !node.outputs.contains(cut));
        head.input(STATES, Element::Float, &format!("rows {}", model.hidden_size));
        head.integers("cotlake.sequence", &[1, -1, model.hidden_size as i64]);
        head.node("Reshape", &[STATES, "cotlake.sequence"], &[cut]);
        head.nodes.rotate_right(1);
        head.outputs.clear();
        head.cast(&logits, Element::Float, LOGITS);
        head.output(LOGITS, Element::Float, "");

        let ((body_file, body), (head_file, head)) = (self.pruned(body), self.pruned(head));
        let other = head.inputs.iter().find(|input| input.name != STATES).map(|input| &input.name);
        ensure!(
            other.is_none(),
            "its head cannot be run apart, since it reads {}; name its checkpoint",
            other.cloned().unwrap_or_default()
        );
        Ok(([body_file, head_file], Interface::new(&body, model, self.depends_on_batch())?))
    }
}
