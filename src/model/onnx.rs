//! Writing ONNX files: the few messages of `onnx.proto` that a graph needs, with its field numbers.

use prost::Message;

/// The domain of ONNX Runtime's own operators.
pub const MICROSOFT: &str = "com.microsoft";

/// An element type.
#[derive(Clone, Copy)]
pub enum Element {
    Float = 1,
    Int32 = 6,
    Int64 = 7,
}

#[derive(Message)]
struct Model {
    #[prost(int64, tag = "1")]
    ir_version: i64,
    #[prost(string, tag = "2")]
    producer: String,
    #[prost(message, optional, tag = "7")]
    graph: Option<Graph>,
    #[prost(message, repeated, tag = "8")]
    operator_sets: Vec<OperatorSet>,
}

#[derive(Message)]
struct OperatorSet {
    #[prost(string, tag = "1")]
    domain: String,
    #[prost(int64, tag = "2")]
    version: i64,
}

/// A graph, with its nodes in the order in which they were added.
#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    outputs: Vec<ValueInfo>,
}

/// One operator.
#[derive(Message)]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    outputs: Vec<String>,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    operator: String,
    #[prost(message, repeated, tag = "5")]
    attributes: Vec<Attribute>,
    #[prost(string, tag = "7")]
    domain: String,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(float, optional, tag = "2")]
    float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    int: Option<i64>,
    #[prost(int32, tag = "20")]
    kind: i32,
}

#[derive(Message)]
struct Tensor {
    #[prost(int64, repeated, tag = "1")]
    dimensions: Vec<i64>,
    #[prost(int32, tag = "2")]
    element: i32,
    #[prost(string, tag = "8")]
    name: String,
    #[prost(message, repeated, tag = "13")]
    external_data: Vec<Entry>,
    #[prost(int32, tag = "14")]
    data_location: i32,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct ValueInfo {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    kind: Option<Type>,
}

#[derive(Message)]
struct Type {
    #[prost(message, optional, tag = "1")]
    tensor: Option<TensorType>,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    element: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<Shape>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "1")]
    dimensions: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(int64, optional, tag = "1")]
    size: Option<i64>,
    #[prost(string, optional, tag = "2")]
    name: Option<String>,
}

/// `shape` lists sizes and names of sizes, such as `batch 64`.
fn value_info(name: &str, element: Element, shape: &str) -> ValueInfo {
    let dimension = |word: &str| {
        let size = word.parse().ok();
        Dimension { size, name: size.is_none().then(|| word.to_owned()) }
    };
    let shape = Some(Shape { dimensions: shape.split_whitespace().map(dimension).collect() });
    let tensor = Some(TensorType { element: element as i32, shape });
    ValueInfo { name: name.to_owned(), kind: Some(Type { tensor }) }
}

impl Graph {
    /// Declares an input.
    pub fn input(&mut self, name: &str, element: Element, shape: &str) {
        self.inputs.push(value_info(name, element, shape));
    }

    /// Declares an output.
    pub fn output(&mut self, name: &str, shape: &str) {
        self.outputs.push(value_info(name, Element::Float, shape));
    }

    /// Declares float weights that lie in a file beside the graph's.
    pub fn weight(&mut self, name: &str, shape: &[usize], file: &str, offset: u64) {
        let length = shape.iter().product::<usize>() * size_of::<f32>();
        let entries =
            [("location", file.to_owned()), ("offset", offset.to_string()), ("length", length.to_string())];
        self.initializers.push(Tensor {
            dimensions: shape.iter().map(|&size| size as i64).collect(),
            element: Element::Float as i32,
            name: name.to_owned(),
            external_data: entries.into_iter().map(|(key, value)| Entry { key: key.into(), value }).collect(),
            data_location: 1,
        });
    }

    /// Adds an operator, named after its first output.
    pub fn node(&mut self, operator: &str, inputs: &[&str], outputs: &[&str]) -> &mut Node {
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        let (name, operator) = (outputs[0].to_owned(), operator.to_owned());
        self.nodes.push(Node {
            inputs: owned(inputs),
            outputs: owned(outputs),
            name,
            operator,
            ..Node::default()
        });
        let last = self.nodes.len() - 1;
        &mut self.nodes[last]
    }

    /// The bytes of a model file.
    pub fn into_file(mut self, name: &str) -> Vec<u8> {
        self.name = name.to_owned();
        let operator_sets = [("", 21), (MICROSOFT, 1)]
            .map(|(domain, version)| OperatorSet { domain: domain.into(), version });
        Model {
            ir_version: 10,
            producer: "cotlake".into(),
            graph: Some(self),
            operator_sets: operator_sets.into(),
        }
        .encode_to_vec()
    }
}

impl Node {
    /// Takes the operator from another domain than the standard one.
    pub fn domain(&mut self, domain: &str) -> &mut Self {
        self.domain = domain.to_owned();
        self
    }

    /// Sets a float attribute.
    pub fn float(&mut self, name: &str, value: f32) -> &mut Self {
        self.attributes.push(Attribute { name: name.into(), float: Some(value), int: None, kind: 1 });
        self
    }

    /// Sets an integer attribute.
    pub fn int(&mut self, name: &str, value: i64) -> &mut Self {
        self.attributes.push(Attribute { name: name.into(), float: None, int: Some(value), kind: 2 });
        self
    }
}
