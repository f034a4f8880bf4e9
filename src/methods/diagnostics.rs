//! The queries that show what EBRM's planner does.

/// One SQL file.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Diagnostic {
    /// The score, the task loss and the energy at each iteration
    Decoding,
    /// The last point's distance from h, and how far it travels
    Drift,
    /// The gradient's norm by term, at each iteration
    Gradients,
    /// The energy before and after planning, and its correlation with the error
    Energy,
    /// The trajectories' momentum and curvature
    Paths,
}

impl Diagnostic {
    /// The file's text.
    pub fn sql(self) -> &'static str {
        match self {
            Self::Decoding => include_str!("sql/ebrm/decoding.sql"),
            Self::Drift => include_str!("sql/ebrm/drift.sql"),
            Self::Gradients => include_str!("sql/ebrm/gradients.sql"),
            Self::Energy => include_str!("sql/ebrm/energy.sql"),
            Self::Paths => include_str!("sql/ebrm/paths.sql"),
        }
    }
}
