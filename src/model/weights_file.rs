//! The one file that holds a converted model's weights.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::kernels::Format;
use crate::onnx::Element;

/// The graphs' external data file.
pub const WEIGHTS_FILE: &str = "weights.bin";
/// ONNX Runtime maps weights into memory; this suits every system's page size.
const ALIGNMENT: u64 = 1 << 16;

/// How a file holds a model's matrices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    /// Packed for cotlake's operators, each in the smallest format that loses nothing.
    Exact,
    /// Packed for cotlake's operators, and rounded to this format.
    Rounded(Format),
    /// With a row for each output, for ONNX Runtime's own operators. All other weights have this type too.
    Plain(Element),
}

/// Where a weight lies in the file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Placement {
    /// The tensor's shape. A packed matrix is a flat list of words.
    pub shape: Vec<usize>,
    pub element: Element,
    /// The format of a packed matrix.
    pub format: Option<Format>,
    /// The offset of the weight's first byte.
    pub offset: u64,
}

/// Each weight's place, by the name that the graph gives it.
pub type Placements = HashMap<String, Placement>;

/// A model's converted weights.
pub struct Converted {
    /// The folder of [`WEIGHTS_FILE`].
    pub folder: PathBuf,
    pub storage: Storage,
    pub placements: Placements,
}

pub struct WeightsFile {
    file: BufWriter<File>,
    length: u64,
    pub storage: Storage,
    pub placements: Placements,
}

impl WeightsFile {
    pub fn create(path: &Path, storage: Storage) -> Result<Self> {
        Ok(Self { file: BufWriter::new(File::create(path)?), length: 0, storage, placements: HashMap::new() })
    }

    fn write(
        &mut self,
        name: &str,
        shape: &[usize],
        element: Element,
        format: Option<Format>,
        bytes: &[u8],
    ) -> Result<()> {
        let offset = self.length.next_multiple_of(ALIGNMENT);
        self.file.write_all(&vec![0; (offset - self.length) as usize])?;
        self.length = offset + bytes.len() as u64;
        self.placements.insert(name.to_owned(), Placement { shape: shape.to_vec(), element, format, offset });
        Ok(self.file.write_all(bytes)?)
    }

    /// The type and the bytes of values that are not packed.
    fn plain(&self, values: &[f32]) -> (Element, Vec<u8>) {
        if self.storage != Storage::Plain(Element::Bfloat16) {
            return (Element::Float, bytemuck::cast_slice(values).to_vec());
        }
        (
            Element::Bfloat16,
            values.iter().flat_map(|&value| half::bf16::from_f32(value).to_ne_bytes()).collect(),
        )
    }

    /// Adds a weight that is never packed.
    pub fn add(&mut self, name: &str, shape: &[usize], values: &[f32]) -> Result<()> {
        let (element, bytes) = self.plain(values);
        self.write(name, shape, element, None, &bytes)
    }

    /// Adds a matrix to the stack of this name, or begins that stack. No other weight may come between its
    /// matrices. `exact` is a format that holds all of them exactly.
    pub fn stack_matrix(&mut self, name: &str, inputs: usize, values: &[f32], exact: Format) -> Result<()> {
        let format = match self.storage {
            Storage::Plain(_) => None,
            Storage::Rounded(format) => Some(format),
            Storage::Exact => Some(exact),
        };
        let packed =
            |format: Format| (Element::Uint32, bytemuck::cast_slice(&format.pack(values, inputs)).to_vec());
        let (element, bytes) = format.map_or_else(|| self.plain(values), packed);
        if let Some(stack) = self.placements.get_mut(name) {
            stack.shape[0] += 1;
            self.length += bytes.len() as u64;
            return Ok(self.file.write_all(&bytes)?);
        }
        let shape = if format.is_some() {
            vec![1, bytes.len() / element.size()]
        } else {
            vec![1, values.len() / inputs, inputs]
        };
        self.write(name, &shape, element, format, &bytes)
    }

    /// Adds a matrix with a row of `inputs` values for each output. An embedding is not `quantised`, since
    /// it is only looked up.
    pub fn add_matrix(&mut self, name: &str, inputs: usize, values: &[f32], quantised: bool) -> Result<()> {
        let format = match self.storage {
            Storage::Plain(_) => return self.add(name, &[values.len() / inputs, inputs], values),
            Storage::Rounded(format) if quantised || format == Format::Bf16 => format,
            _ => Format::exact(values),
        };
        let words = format.pack(values, inputs);
        self.write(name, &[words.len()], Element::Uint32, Some(format), bytemuck::cast_slice(&words))
    }

    /// Closes the file, and says where each weight lies.
    pub fn finish(self) -> Result<Placements> {
        self.file.into_inner()?.sync_all()?;
        Ok(self.placements)
    }
}
