//! The built-in methods, and those that a store has been given.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cotlake_core::{Events, read_text};

use super::added::Added;
use super::method::BuiltIn;
use super::{Method, of_runs, peers};

/// The built-in methods that are fitted to labels, and have no SQL.
pub const TRAINED: [&str; 3] = ["combined", "sare_classifier", "sare_by_position"];
/// The method that tables compare all others with.
pub const REFERENCE: &str = "kinetics";
/// The methods that exist only where questions have several responses: by one generator, and by several.
pub const VOTING: [&str; 2] = ["self_consistency", "generator_agreement"];
/// The step methods that need no `measure` run. Tables compare every step method with the first of these.
pub const STEP_CONTROLS: [&str; 4] = ["step_length", "step_position", "step_entropy", "step_outcome"];
/// The default weight γ of the entropy in kinetics, as the built-in SQL files declare it.
pub const DEFAULT_GAMMA: f64 = 0.8;

/// The methods that every store gets, provided that it has the tables that they read.
const CORE: [BuiltIn; 27] = [
    (REFERENCE, include_str!("sql/scores/kinetics.sql"), &[]),
    ("coe_r", include_str!("sql/scores/coe_r.sql"), &[]),
    ("coe_c", include_str!("sql/scores/coe_c.sql"), &[]),
    ("max_prob", include_str!("sql/scores/max_prob.sql"), &[]),
    ("logprob", include_str!("sql/scores/logprob.sql"), &[]),
    ("entropy", include_str!("sql/scores/entropy.sql"), &[]),
    ("temp_scaled", include_str!("sql/scores/temp_scaled.sql"), &[]),
    ("logit_energy", include_str!("sql/scores/logit_energy.sql"), &[]),
    ("self_certainty", include_str!("sql/scores/self_certainty.sql"), &[]),
    (VOTING[0], include_str!("sql/scores/self_consistency.sql"), &[]),
    (VOTING[1], include_str!("sql/scores/generator_agreement.sql"), &[]),
    ("length", include_str!("sql/scores/length.sql"), &[]),
    ("info_gain", include_str!("sql/steps/info_gain.sql"), &[]),
    ("info_contrast", include_str!("sql/steps/info_contrast.sql"), &[]),
    ("orm", include_str!("sql/steps/orm.sql"), &[]),
    ("math_shepherd", include_str!("sql/steps/math_shepherd.sql"), &[]),
    ("advantage", include_str!("sql/steps/advantage.sql"), &[]),
    ("advantage_correct", include_str!("sql/steps/advantage_correct.sql"), &[]),
    ("judge", include_str!("sql/steps/judge.sql"), &[]),
    ("critic", include_str!("sql/steps/critic.sql"), &[]),
    ("probe", include_str!("sql/steps/probe.sql"), &[]),
    ("probe_mlp", include_str!("sql/steps/probe_mlp.sql"), &[]),
    ("sare", include_str!("sql/steps/sare.sql"), &[]),
    (STEP_CONTROLS[0], include_str!("sql/steps/length.sql"), &[]),
    (STEP_CONTROLS[1], include_str!("sql/steps/position.sql"), &[]),
    (STEP_CONTROLS[2], include_str!("sql/steps/entropy.sql"), &[]),
    (STEP_CONTROLS[3], include_str!("sql/steps/outcome.sql"), &[]),
];

const LAYER_RANGE: &str = include_str!("sql/ablations/layer_range.sql");
const SHIFTED_SPAN: &str = include_str!("sql/ablations/shifted_span.sql");

/// The variants of kinetics. A user adds them by name, or all at once with the name `ablations`.
const ABLATIONS: [BuiltIn; 11] = [
    ("momentum", include_str!("sql/ablations/momentum.sql"), &[]),
    ("curvature", include_str!("sql/ablations/curvature.sql"), &[]),
    ("kinetics_unnormalised", include_str!("sql/ablations/unnormalised.sql"), &[]),
    ("kinetics_last_token", include_str!("sql/ablations/last_token.sql"), &[]),
    ("kinetics_whole_response", include_str!("sql/ablations/whole_response.sql"), &[]),
    ("kinetics_query_entropy", include_str!("sql/ablations/query_entropy.sql"), &[]),
    ("kinetics_early_layers", LAYER_RANGE, &[("last", 1.0 / 3.0)]),
    ("kinetics_middle_layers", LAYER_RANGE, &[("first", 1.0 / 3.0), ("last", 2.0 / 3.0)]),
    ("kinetics_late_layers", LAYER_RANGE, &[("first", 2.0 / 3.0)]),
    ("kinetics_span_earlier", SHIFTED_SPAN, &[("shift", -1.0)]),
    ("kinetics_span_later", SHIFTED_SPAN, &[]),
];

/// The built-in methods that a store has only once they are added, by the name of their group.
fn groups() -> [(&'static str, Vec<&'static str>); 2] {
    let peers = peers::IN_SQL.iter().map(|own| own.0).chain(peers::FITTED.iter().map(|own| own.name));
    [("ablations", ABLATIONS.map(|own| own.0).into()), ("peers", peers.collect())]
}

fn built_in(&(name, sql, parameters): &BuiltIn) -> Result<Method> {
    let method = Method::parse(name, sql)?
        .with(&parameters.iter().map(|&(name, value)| (name.to_owned(), value)).collect());
    // This overrides the parser's guess: other built-in methods mention a label column only to get a
    // rollout's reward or a gold answer.
    Ok(Method { reads_labels: name == STEP_CONTROLS[3], ..method })
}

/// The file that makes the table `kinetics`.
pub(crate) fn kinetics_table() -> Result<Method> {
    Method::parse("terms", include_str!("sql/kinetics.sql"))
}

/// The methods of every store.
pub(crate) fn core() -> Result<Vec<Method>> {
    CORE.iter().map(built_in).collect()
}

/// The built-in method of this name, if there is one that is written in SQL.
pub fn built_in_sql(name: &str) -> Result<Option<Method>> {
    CORE.iter().chain(&ABLATIONS).chain(peers::IN_SQL).find(|own| own.0 == name).map(built_in).transpose()
}

/// Changes to a store's methods.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Adding and removing scoring methods")]
pub struct MethodSelection {
    /// Adds a scoring method to the store, where it stays until --forget: your own .sql file, `ablations`
    /// (variants of the CoT-Kinetics score), `peers` (scores from other papers), or the name of one method in
    /// those two sets
    #[arg(long, alias = "methods", value_name = "FILE|NAME")]
    pub method: Vec<String>,
    /// Removes a method that was added, and its scores, from the store
    #[arg(long, value_name = "NAME")]
    pub forget: Vec<String>,
}

fn is_core(name: &str) -> bool {
    CORE.iter().any(|core| core.0 == name) || TRAINED.contains(&name)
}

/// Whether a name is that of a built-in method, or could become one's.
pub(crate) fn is_reserved(name: &str) -> bool {
    is_core(name) || !optional(name).is_empty() || of_runs::is_reserved(name)
}

/// The methods of the group with this name, or else the one method of a group that has it.
fn optional(name: &str) -> Vec<&'static str> {
    let all = groups()
        .into_iter()
        .flat_map(|(group, methods)| methods.into_iter().map(move |method| (group, method)));
    all.filter(|&(group, known)| name == group || name == known).map(|(_, known)| known).collect()
}

/// Whether a name is that of a variant of kinetics.
pub(crate) fn is_ablation(name: &str) -> bool {
    ABLATIONS.iter().any(|ablation| ablation.0 == name)
}

impl MethodSelection {
    /// The name of one method, and the selection that adds it if `entry` is a .sql file or a method of a group.
    pub fn of_one(entry: &str) -> (String, Self) {
        let path = Path::new(entry);
        let stem = path.file_stem().filter(|_| path.extension().is_some_and(|end| end == "sql"));
        let is_added = stem.is_some() || optional(entry) == [entry];
        let method = Vec::from_iter(is_added.then(|| entry.to_owned()));
        (
            stem.map_or(entry.into(), |stem| stem.to_string_lossy().into_owned()),
            Self { method, forget: Vec::new() },
        )
    }

    /// The names of the methods to add. Their files are read and parsed, so that errors show before any long
    /// work.
    pub fn names(&self) -> Result<BTreeSet<String>> {
        Ok(self.additions()?.into_iter().map(|(name, _)| name).collect())
    }

    fn additions(&self) -> Result<Vec<(String, Option<String>)>> {
        let mut additions = Vec::new();
        for entry in self.method.iter().filter(|entry| !is_core(entry)) {
            let (names, path) = (optional(entry), Path::new(entry));
            if !names.is_empty() {
                additions.extend(names.into_iter().map(|name| (name.to_owned(), None)));
                continue;
            }
            ensure!(
                path.extension().is_some() || path.exists(),
                "there is no method '{entry}'; name a .sql file, or one of: {}",
                groups().map(|(group, methods)| format!("{group}, {}", methods.join(", "))).join(", ")
            );
            let (name, sql) = (path.file_stem().unwrap_or_default().to_string_lossy(), read_text(path)?);
            ensure!(!is_core(&name), "{entry}: '{name}' is a built-in method; rename the file");
            Method::parse(&name, &sql).with_context(|| entry.clone())?;
            additions.push((name.into_owned(), Some(sql)));
        }
        Ok(additions)
    }

    /// A store's added methods after these changes.
    pub(crate) fn applied_to(&self, added: &Added, events: &Events) -> Result<Added> {
        let mut added = added.clone();
        for name in &self.forget {
            let before = added.len();
            added.retain(|known, sql| {
                known != name && !(sql.is_none() && optional(name).contains(&known.as_str()))
            });
            if added.len() == before {
                bail!("no method '{name}' was added to this store, so it cannot be forgotten");
            }
        }
        for (name, sql) in self.additions()? {
            if sql.as_ref().is_some_and(|sql| {
                Method::parse(&name, sql).is_ok_and(|method| method.lower_is_better.is_none())
            }) {
                events.warn(format!(
                    "'{name}' has no line `-- direction: higher` or `lower`; higher is taken for right"
                ));
            }
            ensure!(
                sql.is_some() || added.get(&name).is_none_or(Option::is_none),
                "the store has a method of your own named '{name}'; remove it first with --forget {name}"
            );
            added.insert(name, sql);
        }
        Ok(added)
    }
}

/// Parses the added methods: first the built-in ones, in the order of their groups, and then the user's.
pub(crate) fn parse_added(added: &Added) -> Result<Vec<Method>> {
    let is_chosen = |name: &str| added.get(name) == Some(&None);
    let chosen = ABLATIONS.iter().chain(peers::IN_SQL).filter(|own| is_chosen(own.0)).map(built_in);
    let fitted = peers::FITTED.iter().filter(|own| is_chosen(own.name)).map(|own| Ok(own.method()));
    let own = added.iter().filter_map(|(name, sql)| Some(Method::parse(name, sql.as_ref()?)));
    chosen.chain(fitted).chain(own).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_files_declare_a_direction_and_one_gamma() {
        for method in CORE.iter().chain(&ABLATIONS).chain(peers::IN_SQL).map(|entry| built_in(entry).unwrap())
        {
            assert!(
                method.lower_is_better.is_some() && method.per_trace != method.is_fitted_by_query(),
                "{}",
                method.name
            );
            let gamma = method.sql.contains("$gamma").then_some(&DEFAULT_GAMMA);
            assert_eq!(method.parameters.get("gamma"), gamma);
        }
    }
}
