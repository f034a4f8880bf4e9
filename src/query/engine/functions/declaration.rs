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
    /// `call` is as in `dot(a, b)`, and `about` says what that gives.
    pub fn new(call: &'static str, about: &str) -> Self {
        Self {
            name: call.split('(').next().unwrap_or(call),
            signature: Signature::user_defined(Volatility::Immutable),
            documentation: Documentation::builder(SECTION, about, call).build(),
        }
    }

    /// DataFusion leaves DISTINCT to an aggregate function, and one that ignored it would be silently wrong.
    pub fn refuse_distinct(&self, arguments: &AccumulatorArgs) -> Result<()> {
        if arguments.is_distinct { plan_err!("{} does not take DISTINCT", self.name) } else { Ok(()) }
    }
}

/// The three methods of a function's trait that its field `declaration` answers.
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
