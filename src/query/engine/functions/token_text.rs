//! `token_text(id)`: the text of a token id, as in `SELECT text, token_text(top_ids[1]) FROM tokens`.

use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use cotlake_store::Store;
use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::declaration::{Declaration, declared};

#[derive(Debug)]
struct TokenText {
    declaration: Declaration,
    /// The store, or why there is none.
    store: Result<Store, &'static str>,
    /// The store's vocabulary, which is read on first use.
    texts: OnceLock<Result<Vec<Option<String>>, String>>,
}

/// The function for the vocabulary of this store, or one that fails for the given reason.
pub fn function(store: Result<&Store, &'static str>) -> ScalarUDF {
    let mut declaration = Declaration::new("token_text(id)", "The text of a token id of the store's model");
    declaration.signature = Signature::exact(vec![DataType::Int64], Volatility::Immutable);
    TokenText { declaration, store: store.cloned(), texts: OnceLock::new() }.into()
}

impl TokenText {
    fn root(&self) -> Option<&Path> {
        self.store.as_ref().ok().map(Store::root)
    }

    fn read(&self) -> anyhow::Result<Vec<Option<String>>> {
        let store = self.store.as_ref().map_err(|reason| anyhow::anyhow!("token_text {reason}"))?;
        // A store on S3 is read by blocking, which the engine's own threads may not do.
        let read = std::thread::scope(|scope| scope.spawn(|| store.vocabulary()).join());
        read.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?.with_context(|| {
            format!(
                "{} has no vocabulary for token_text; unless it holds an API's replies, running its dump or import again adds that",
                store.root().display()
            )
        })
    }
}

impl PartialEq for TokenText {
    fn eq(&self, other: &Self) -> bool {
        self.root() == other.root()
    }
}

impl Eq for TokenText {}

impl Hash for TokenText {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.root().hash(state);
    }
}

impl ScalarUDFImpl for TokenText {
    declared!();

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let texts = self.texts.get_or_init(|| self.read().map_err(|error| format!("{error:#}")));
        let texts = texts.as_ref().map_err(|error| exec_datafusion_err!("{error}"))?;
        let ids = arguments.args[0].to_array(arguments.number_rows)?;
        let text = |id: Option<i64>| texts.get(usize::try_from(id?).ok()?)?.as_deref();
        Ok(ColumnarValue::Array(Arc::new(StringArray::from_iter(
            ids.as_primitive::<Int64Type>().iter().map(text),
        ))))
    }
}
