//! What each of cotlake's SQL functions declares about itself.

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{DocSection, Documentation, Signature, Volatility};

const SECTION: DocSection = DocSection { include: true, label: "cotlake", description: None };

/// A function's name, signature and documentation.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Declaration {
    pub name: &'static str,
    /// Each function checks its arguments' types itself.
    pub signature: Signature,
    pub documentation: Documentation,
}

impl Declaration {
    /// `call` is an example call such as `dot(a, b)`, which also gives the name. `about` describes the
    /// result.
    pub fn new(call: &'static str, about: &str) -> Self {
        Self {
            name: call.split('(').next().unwrap_or(call),
            signature: Signature::user_defined(Volatility::Immutable),
            documentation: Documentation::builder(SECTION, about, call).build(),
        }
    }

    /// Fails on DISTINCT. DataFusion leaves DISTINCT to each aggregate function, so ignoring it would
    /// silently give a wrong result.
    pub fn refuse_distinct(&self, arguments: &AccumulatorArgs) -> Result<()> {
        if arguments.is_distinct { plan_err!("{} does not take DISTINCT", self.name) } else { Ok(()) }
    }
}

/// Implements `name`, `signature` and `documentation` of a UDF trait from the type's field `declaration`.
macro_rules! declared {
    () => {
        fn name(&self) -> &str {
            self.declaration.name
        }

        fn signature(&self) -> &datafusion::logical_expr::Signature {
            &self.declaration.signature
        }

        fn documentation(&self) -> Option<&datafusion::logical_expr::Documentation> {
            Some(&self.declaration.documentation)
        }
    };
}
pub(super) use declared;
