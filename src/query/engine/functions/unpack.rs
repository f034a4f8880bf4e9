//! The function behind the views `hidden` and `logits`: packed bytes as lists of floats.

use std::sync::Arc;

use cotlake_store::Dtype;
use datafusion::arrow::array::{Array, AsArray, FixedSizeListArray, Float32Array};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Unpack {
    dtype: Dtype,
    signature: Signature,
}

/// The function that unpacks bytes stored as `dtype`.
pub fn unpack(dtype: Dtype) -> ScalarUDF {
    Unpack { dtype, signature: Signature::any(1, Volatility::Immutable) }.into()
}

impl ScalarUDFImpl for Unpack {
    fn name(&self) -> &str {
        match self.dtype {
            Dtype::F32 => "unpack_f32",
            Dtype::Bf16 => "unpack_bf16",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match arguments {
            [DataType::FixedSizeBinary(bytes)] => {
                Ok(DataType::new_fixed_size_list(DataType::Float32, bytes / self.dtype.size() as i32, true))
            }
            _ => plan_err!("{} takes packed bytes", self.name()),
        }
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let packed = arguments.args[0].to_array(arguments.number_rows)?;
        let packed = packed.as_fixed_size_binary();
        let length = packed.value_length() as usize / self.dtype.size();
        let bytes = packed.values().slice_with_length(0, packed.len() * length * self.dtype.size());
        // Aligned float32 bytes can be reinterpreted as floats without a copy.
        let values = if self.dtype == Dtype::F32 && bytes.as_ptr().cast::<f32>().is_aligned() {
            ScalarBuffer::from(bytes)
        } else {
            self.dtype.unpack(&bytes).into_owned().into()
        };
        let item = Arc::new(Field::new_list_field(DataType::Float32, true));
        let values = Arc::new(Float32Array::new(values, None));
        let lists = FixedSizeListArray::try_new(item, length as i32, values, packed.nulls().cloned())?;
        Ok(ColumnarValue::Array(Arc::new(lists)))
    }
}
