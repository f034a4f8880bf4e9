//! The built-in methods, and those that a store has been given.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cotlake_core::{Events, read_text};
use cotlake_store::{Store, Table};

use super::Method;
use super::added::Added;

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
/// The query of the labels that `table --of importance` ranks by, and that probes learn.
pub const IMPORTANCE_LABELS: &str = include_str!("sql/importance.sql");

/// A method's name, its SQL, and the parameter values that override the SQL's defaults.
type BuiltIn = (&'static str, &'static str, &'static [(&'static str, f64)]);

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

/// The scores of other papers. A user adds them by name, or all at once with the name `peers`.
const PEERS: [BuiltIn; 23] = [
    ("edis", include_str!("sql/peers/edis.sql"), &[]),
    ("deepconf_mean", include_str!("sql/peers/deepconf_mean.sql"), &[]),
    ("deepconf_tail", include_str!("sql/peers/deepconf_tail.sql"), &[]),
    ("deepconf_lowest", include_str!("sql/peers/deepconf_lowest.sql"), &[]),
    ("deepconf_bottom", include_str!("sql/peers/deepconf_bottom.sql"), &[]),
    ("semantic_entropy", include_str!("sql/peers/semantic_entropy.sql"), &[]),
    ("semantic_entropy_weighted", include_str!("sql/peers/semantic_entropy_weighted.sql"), &[]),
    ("cocoa", include_str!("sql/peers/cocoa.sql"), &[]),
    ("cocoa_ppl", include_str!("sql/peers/cocoa_ppl.sql"), &[]),
    ("cocoa_entropy", include_str!("sql/peers/cocoa_entropy.sql"), &[]),
    ("eigenscore", include_str!("sql/peers/eigenscore.sql"), &[]),
    ("clue", include_str!("sql/peers/clue.sql"), &[]),
    ("clue_distance", include_str!("sql/peers/clue_distance.sql"), &[]),
    ("mean_difference", include_str!("sql/peers/mean_difference.sql"), &[]),
    ("net_change", include_str!("sql/peers/net_change.sql"), &[]),
    ("cumulative_change", include_str!("sql/peers/cumulative_change.sql"), &[]),
    ("aligned_change", include_str!("sql/peers/aligned_change.sql"), &[]),
    ("net_change_by_step", include_str!("sql/peers/net_change_by_step.sql"), &[]),
    ("cumulative_change_by_step", include_str!("sql/peers/cumulative_change_by_step.sql"), &[]),
    ("aligned_change_by_step", include_str!("sql/peers/aligned_change_by_step.sql"), &[]),
    ("step_kinetics", include_str!("sql/peers/step_kinetics.sql"), &[]),
    ("step_coe_r", include_str!("sql/peers/step_coe_r.sql"), &[]),
    ("step_coe_c", include_str!("sql/peers/step_coe_c.sql"), &[]),
];

/// The built-in methods that a store has only once they are added, by the name of their group.
const GROUPS: [(&str, &[BuiltIn]); 2] = [("ablations", &ABLATIONS), ("peers", &PEERS)];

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

/// The start of the names of the methods that show a store's probes of traces, for each of a probe's two readers.
const PROBES: [(&str, &str); 2] = [("probe:", "linear"), ("probe_mlp:", "mlp")];

/// The methods that show the store's probes of whether a trace is right.
pub(crate) fn of_probes(store: &Store) -> Result<Vec<Method>> {
    let mut methods = Vec::new();
    for run in
        store.runs()?.iter().filter(|run| run.measure == Table::Probes && run.settings["level"] == "trace")
    {
        let label = run.settings["label"].as_str().unwrap_or_default().to_lowercase();
        let lower_is_better = match Vec::from_iter(label.split_whitespace())[..] {
            ["correct"] => false,
            ["not", "correct"] => true,
            _ => continue,
        };
        for (prefix, reader) in PROBES {
            // It gives no scores once a grading has changed any of the labels that it was fitted on.
            let sql = format!(
                "WITH own AS (SELECT * FROM probes WHERE reader = '{reader}' AND run = '{}')
                 SELECT trace_id, probability AS value FROM own
                 WHERE (SELECT count(*) FROM own JOIN traces USING (trace_id) WHERE own.label IS DISTINCT FROM ({label})) = 0",
                run.name.replace('\'', "''")
            );
            let method = Method::trained(&format!("{prefix}{}", run.name));
            methods.push(Method {
                sql,
                tables: vec![Table::Probes, Table::Traces],
                per_trace: false,
                lower_is_better: Some(lower_is_better),
                ..method
            });
        }
    }
    Ok(methods)
}

/// Changes to a store's methods.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct MethodSelection {
    /// Adds a method to the store for good: a .sql file, `ablations`, `peers`, or the name of one of those
    #[arg(long, alias = "methods", value_name = "FILE|NAME")]
    pub method: Vec<String>,
    /// Removes an added method and its scores
    #[arg(long, value_name = "NAME")]
    pub forget: Vec<String>,
}

fn is_core(name: &str) -> bool {
    CORE.iter().any(|core| core.0 == name) || TRAINED.contains(&name)
}

/// Whether a name is that of a built-in method, or could become one's.
pub(crate) fn is_reserved(name: &str) -> bool {
    is_core(name) || !optional(name).is_empty() || PROBES.iter().any(|(prefix, _)| name.starts_with(prefix))
}

/// The methods of the group with this name, or else the one method of a group that has it.
fn optional(name: &str) -> Vec<&'static str> {
    let all = GROUPS.iter().flat_map(|(group, methods)| methods.iter().map(move |method| (group, method.0)));
    all.filter(|(group, known)| name == **group || name == *known).map(|(_, known)| known).collect()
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
                GROUPS.map(|(group, _)| format!("{group}, {}", optional(group).join(", "))).join(", ")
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

/// Parses the added methods: first the built-in ones, in the order of [`GROUPS`], and then the user's.
pub(crate) fn parse_added(added: &Added) -> Result<Vec<Method>> {
    let chosen =
        GROUPS.iter().flat_map(|group| group.1).filter(|own| added.get(own.0) == Some(&None)).map(built_in);
    let own = added.iter().filter_map(|(name, sql)| Some(Method::parse(name, sql.as_ref()?)));
    chosen.chain(own).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_files_declare_a_direction_and_one_gamma() {
        for method in CORE.iter().chain(&ABLATIONS).chain(&PEERS).map(|entry| built_in(entry).unwrap()) {
            assert!(
                method.lower_is_better.is_some() && method.per_trace != method.is_trained,
                "{}",
                method.name
            );
            let gamma = method.sql.contains("$gamma").then_some(&DEFAULT_GAMMA);
            assert_eq!(method.parameters.get("gamma"), gamma);
        }
    }
}
