//! The tables, with their columns as `schemas/` declares them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, MapBuilder, StringBuilder};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::ModelInfo;

/// A table of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Table {
    Traces,
    Steps,
    Tokens,
    Pooled,
    Hidden,
    Logits,
    Kinetics,
    Scores,
    Answers,
    Outcomes,
    Rollouts,
    Categories,
    Skips,
    StepScores,
    Energies,
    Spectra,
    States,
    Advantages,
    Judgements,
    Necessity,
    Critics,
    Probes,
    Lens,
    Interventions,
    Statements,
    Commitment,
}

#[derive(Deserialize)]
struct Declaration {
    columns: Vec<Column>,
}

#[derive(Deserialize)]
struct Column {
    name: String,
    #[serde(rename = "type")]
    kind: Kind,
    nullable: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Bool,
    Int32,
    Int64,
    Float32,
    Float64,
    Text,
    #[serde(rename = "text map")]
    TextMap,
    #[serde(rename = "int32 list")]
    Int32List,
    #[serde(rename = "float32 list")]
    Float32List,
    #[serde(rename = "packed state")]
    PackedState,
    #[serde(rename = "packed logits")]
    PackedLogits,
}

impl Table {
    /// Every table.
    pub const ALL: [Self; 26] = [
        Self::Traces,
        Self::Steps,
        Self::Tokens,
        Self::Pooled,
        Self::Hidden,
        Self::Logits,
        Self::Kinetics,
        Self::Scores,
        Self::Answers,
        Self::Outcomes,
        Self::Rollouts,
        Self::Categories,
        Self::Skips,
        Self::StepScores,
        Self::Energies,
        Self::Spectra,
        Self::States,
        Self::Advantages,
        Self::Judgements,
        Self::Necessity,
        Self::Critics,
        Self::Probes,
        Self::Lens,
        Self::Interventions,
        Self::Statements,
        Self::Commitment,
    ];

    fn declared(self) -> (&'static str, &'static str) {
        match self {
            Self::Traces => ("traces", include_str!("../../schemas/v1/traces.json")),
            Self::Steps => ("steps", include_str!("../../schemas/v1/steps.json")),
            Self::Tokens => ("tokens", include_str!("../../schemas/v1/tokens.json")),
            Self::Pooled => ("pooled", include_str!("../../schemas/v1/pooled.json")),
            Self::Hidden => ("hidden", include_str!("../../schemas/v1/hidden.json")),
            Self::Logits => ("logits", include_str!("../../schemas/v1/logits.json")),
            Self::Kinetics => ("kinetics", include_str!("../../schemas/v1/kinetics.json")),
            Self::Scores => ("scores", include_str!("../../schemas/v1/scores.json")),
            Self::Answers => ("answers", include_str!("../../schemas/v1/answers.json")),
            Self::Outcomes => ("outcomes", include_str!("../../schemas/v1/outcomes.json")),
            Self::Rollouts => ("rollouts", include_str!("../../schemas/v1/rollouts.json")),
            Self::Categories => ("categories", include_str!("../../schemas/v1/categories.json")),
            Self::Skips => ("skips", include_str!("../../schemas/v1/skips.json")),
            Self::StepScores => ("step_scores", include_str!("../../schemas/v1/step_scores.json")),
            Self::Energies => ("energies", include_str!("../../schemas/v1/energies.json")),
            Self::Spectra => ("spectra", include_str!("../../schemas/v1/spectra.json")),
            Self::States => ("states", include_str!("../../schemas/v1/states.json")),
            Self::Advantages => ("advantages", include_str!("../../schemas/v1/advantages.json")),
            Self::Judgements => ("judgements", include_str!("../../schemas/v1/judgements.json")),
            Self::Necessity => ("necessity", include_str!("../../schemas/v1/necessity.json")),
            Self::Critics => ("critics", include_str!("../../schemas/v1/critics.json")),
            Self::Probes => ("probes", include_str!("../../schemas/v1/probes.json")),
            Self::Lens => ("lens", include_str!("../../schemas/v1/lens.json")),
            Self::Interventions => ("interventions", include_str!("../../schemas/v1/interventions.json")),
            Self::Statements => ("statements", include_str!("../../schemas/v1/statements.json")),
            Self::Commitment => ("commitment", include_str!("../../schemas/v1/commitment.json")),
        }
    }

    /// Its name in SQL, and its folder's.
    pub fn name(self) -> &'static str {
        self.declared().0
    }

    /// Whether `features` may make it from the other tables.
    pub fn is_derived(self) -> bool {
        matches!(
            self,
            Self::Kinetics
                | Self::Scores
                | Self::StepScores
                | Self::Energies
                | Self::States
                | Self::Advantages
                | Self::Statements
                | Self::Commitment
        )
    }

    /// Whether every dump leads to it, whatever it keeps and with no `measure`.
    pub fn is_basic(self) -> bool {
        matches!(
            self,
            Self::Traces
                | Self::Steps
                | Self::Tokens
                | Self::Pooled
                | Self::Kinetics
                | Self::Scores
                | Self::StepScores
        )
    }

    /// Its columns in the files of a store of `model`.
    pub fn schema(self, model: &ModelInfo) -> SchemaRef {
        let declaration: Declaration =
            serde_json::from_str(self.declared().1).expect("the embedded schemas are valid");
        let packed = |length: usize| DataType::FixedSizeBinary((length * model.dtype.size()) as i32);
        let field = |column: Column| {
            let data_type = match column.kind {
                Kind::Bool => DataType::Boolean,
                Kind::Int32 => DataType::Int32,
                Kind::Int64 => DataType::Int64,
                Kind::Float32 => DataType::Float32,
                Kind::Float64 => DataType::Float64,
                Kind::Text => DataType::Utf8,
                Kind::TextMap => {
                    let mut map = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
                    map.finish().data_type().clone()
                }
                Kind::Int32List => DataType::new_list(DataType::Int32, true),
                Kind::Float32List => DataType::new_list(DataType::Float32, true),
                Kind::PackedState => packed(model.width),
                Kind::PackedLogits => packed(model.vocabulary),
            };
            Field::new(column.name, data_type, column.nullable)
        };
        Arc::new(Schema::new(declaration.columns.into_iter().map(field).collect::<Vec<_>>()))
    }
}
