//! The one file that holds a converted model's weights.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use cotlake_core::math::quantise::{self, BLOCK};
use rayon::prelude::*;

use crate::Precision;
use crate::graph::Placement;
use crate::onnx::Element;

/// ONNX Runtime memory-maps the weights, so each starts at a multiple of every system's page size.
const ALIGNMENT: u64 = 1 << 16;

pub struct WeightsFile {
    file: BufWriter<File>,
    length: u64,
    precision: Precision,
    pub placements: HashMap<String, Placement>,
}

impl WeightsFile {
    pub fn create(path: &Path, precision: Precision) -> Result<Self> {
        Ok(Self {
            file: BufWriter::new(File::create(path)?),
            length: 0,
            precision,
            placements: HashMap::new(),
        })
    }

    /// Pads the file to the alignment and records a weight's placement. The caller must then write its bytes.
    fn begin(&mut self, name: &str, element: Element, shape: &[usize], inputs: Option<usize>) -> Result<()> {
        let offset = self.length.next_multiple_of(ALIGNMENT);
        self.file.write_all(&vec![0; (offset - self.length) as usize])?;
        self.length = offset + (shape.iter().product::<usize>() * element.size()) as u64;
        self.placements.insert(name.to_owned(), Placement { shape: shape.to_vec(), element, inputs, offset });
        Ok(())
    }

    /// Adds a weight that is never quantised: it is stored as float32, or as bf16 in that precision.
    pub fn add(&mut self, name: &str, shape: &[usize], values: &[f32]) -> Result<()> {
        if self.precision != Precision::Bf16 {
            self.begin(name, Element::Float, shape, None)?;
            return Ok(self.file.write_all(bytemuck::cast_slice(values))?);
        }
        self.begin(name, Element::Bfloat16, shape, None)?;
        Ok(values
            .iter()
            .try_for_each(|&value| self.file.write_all(&half::bf16::from_f32(value).to_le_bytes()))?)
    }

    /// Adds a linear layer's matrix, quantised if the precision is int8 or int4. `values` has a row of
    /// `inputs` values for each output.
    pub fn add_matrix(&mut self, name: &str, inputs: usize, values: &[f32]) -> Result<()> {
        let outputs = values.len() / inputs;
        let Some(bits) = self.precision.bits() else { return self.add(name, &[outputs, inputs], values) };
        let shape = [outputs, inputs.div_ceil(BLOCK), BLOCK * bits / 8];
        let mut packed = vec![0; shape.iter().product()];
        let rows = values.par_chunks(inputs).zip(packed.par_chunks_mut(shape[1] * shape[2]));
        let scales: Vec<f32> = rows
            .flat_map_iter(|(row, packed)| {
                row.chunks(BLOCK)
                    .zip(packed.chunks_mut(shape[2]))
                    .map(|(values, packed)| quantise::block(values, packed))
            })
            .collect();
        self.begin(name, Element::Uint8, &shape, Some(inputs))?;
        self.file.write_all(&packed)?;
        self.add(&format!("{name}.scales"), &shape[..2], &scales)
    }

    /// Closes the file, and returns each weight's placement by name.
    pub fn finish(self) -> Result<HashMap<String, Placement>> {
        self.file.into_inner()?.sync_all()?;
        Ok(self.placements)
    }
}
