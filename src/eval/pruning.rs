//! What stopping responses early would save: the accuracy of a vote against the tokens that it takes.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use cotlake_core::count;
use cotlake_core::flags::{from_one, share};
use cotlake_core::stats::FOLDS;
use cotlake_core::stats::pruning::{Outcome, Response, Rule, accuracy_at, part_of, replay};
use cotlake_query::{Cut, Engine, Features, Method, MethodSelection, STEP_CONTROLS, Scores};

use crate::cohort::{self, Cohort, Member, NamedStore};
use crate::metrics::{TRAINED_NOTE, applicable, label};
use crate::options::MethodFilter;
use crate::{Column, EvalOptions, Layout, Row, Style, Table, row, selection};

const DEFAULT_CUT: Cut = Cut::Tokens(64);
const DEFAULT_SHARES: [f64; 1] = [0.5];
const LEADS: [usize; 3] = [2, 3, 4];
const RULES_NOTE: &str = "`lead` draws one response after another until an answer is so many votes ahead. At the cut, `drop` lets the best share of a \
    question's running responses go on, and `stop` those that would be in the best share of other questions'. `weighted` stops none, and weighs each vote by its score's rank.";

/// The settings of this table alone.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Pruning")]
pub struct PruningSettings {
    /// For --of pruning: scores each response on its first N tokens, to decide whether to stop it
    /// [default: 64]
    #[arg(long, value_name = "N", value_parser = from_one())]
    first_tokens: Option<usize>,
    /// For --of pruning: scores each response on its first N steps, instead of its first tokens
    #[arg(long, value_name = "N", value_parser = from_one(), conflicts_with = "first_tokens")]
    first_steps: Option<usize>,
    /// For --of pruning: the share of the responses that may continue after being scored. Give several, as in
    /// 0.25,0.5, to compare them [default: 0.5]
    #[arg(long, value_name = "SHARES", value_delimiter = ',', value_parser = share)]
    keep_share: Vec<f64>,
}

impl PruningSettings {
    /// Whether any flag was given.
    pub fn is_set(&self) -> bool {
        self.first_tokens.is_some() || self.first_steps.is_some() || !self.keep_share.is_empty()
    }

    fn cut(&self) -> Cut {
        self.first_steps.map(Cut::Steps).or(self.first_tokens.map(Cut::Tokens)).unwrap_or(DEFAULT_CUT)
    }

    fn shares(&self) -> &[f64] {
        if self.keep_share.is_empty() { &DEFAULT_SHARES } else { &self.keep_share }
    }
}

/// A store's scores.
#[derive(Default)]
struct Scored {
    /// The tokens at the cut of each trace that goes on after it.
    lengths: HashMap<i64, usize>,
    /// The scores of what comes before the cut.
    of_prefixes: Vec<(Method, Scores)>,
    /// The scores of whole traces.
    of_traces: Vec<(Method, Scores)>,
}

impl Scored {
    fn load(features: &Features, filter: &MethodFilter, cut: Cut) -> Result<Self> {
        let mut scored = Self { lengths: cut.lengths(&features.catalog())?, ..Self::default() };
        let parameters = filter.parameters();
        for method in features.methods.iter().filter(|method| filter.shows(method)) {
            if method.reads_labels || method.needs_samples || STEP_CONTROLS.contains(&method.name.as_str()) {
                continue;
            }
            if Cut::allows(method) && !features.step_scores(method, &parameters)?.is_empty() {
                scored.of_prefixes.push((method.clone(), features.prefix_scores(method, &parameters, cut)?));
            }
            if !method.per_step {
                scored.of_traces.push((method.clone(), features.scores(method, &parameters)?));
            }
        }
        Ok(scored)
    }
}

/// One way to answer, with its outcome on each question.
struct Strategy {
    row: Row,
    outcomes: Vec<Outcome>,
}

/// A cohort's questions that have several labelled responses.
struct Replays<'a> {
    questions: Vec<Vec<&'a Member>>,
    scored: &'a Scored,
}

impl Replays<'_> {
    /// For each fold, the scores of the other folds' responses that `is_counted` picks, from the lowest up.
    fn of_other_folds(&self, scores: &Scores, is_counted: impl Fn(&Member) -> bool) -> Vec<Vec<Option<f64>>> {
        let others = |fold: usize| {
            let members = self.questions.iter().flatten().filter(|own| own.fold != fold && is_counted(own));
            let mut scores = Vec::from_iter(members.map(|member| scores.get(&member.trace_id).copied()));
            scores.sort_by(|a, b| a.unwrap_or(f64::NEG_INFINITY).total_cmp(&b.unwrap_or(f64::NEG_INFINITY)));
            scores
        };
        (0..FOLDS).map(others).collect()
    }

    /// Replays every question by the rule of its fold.
    fn outcomes(
        &self,
        scores: &Scores,
        weight: impl Fn(&Member) -> f64,
        rule: impl Fn(usize) -> Rule,
    ) -> Vec<Outcome> {
        let outcome = |members: &Vec<&Member>| {
            let responses = members.iter().map(|member| Response {
                answer: member.text("answer_key"),
                is_right: member.correct == Some(true),
                tokens: member.response_tokens,
                cut: self.scored.lengths.get(&member.trace_id).copied(),
                score: scores.get(&member.trace_id).copied(),
                weight: weight(member),
            });
            replay(&Vec::from_iter(responses), rule(members[0].fold))
        };
        self.questions.iter().map(outcome).collect()
    }

    /// Replays a rule that reads no score.
    fn unscored(&self, rule: Rule) -> Vec<Outcome> {
        self.outcomes(&Scores::new(), |_| 1.0, |_| rule)
    }

    /// All strategies. The first are the plain votes of 1 to `most` responses.
    fn strategies(&self, cohort: &Cohort, most: usize, shares: &[f64]) -> Vec<Strategy> {
        let mut all = Vec::new();
        let mut add = |row: Row, outcomes| all.push(Strategy { row, outcomes });
        let base = row! { Row::default(); is_shown: true, method: None::<&str>, label: "" };
        for samples in 1..=most {
            let is_shown = samples.is_power_of_two() || samples == most;
            let row = row! { base; rule: "majority", samples: samples, name: format!("majority of {samples}"), is_shown: is_shown };
            add(row, self.unscored(Rule::First(samples)));
        }
        for lead in LEADS.into_iter().filter(|&lead| lead < most) {
            let row = row! { base; rule: "lead", lead: lead, name: format!("lead of {lead}") };
            add(row, self.unscored(Rule::Lead(lead)));
        }
        let is_running = |member: &Member| self.scored.lengths.contains_key(&member.trace_id);
        let by = |method: &Method, scores: &Scores, is_ranked: &dyn Fn(&Member) -> bool| {
            let ranked = self.questions.iter().flatten().filter(|member| is_ranked(member));
            let unscored = ranked.filter(|member| !scores.contains_key(&member.trace_id)).count();
            row! { base; method: &method.name, label: label(method), unscored: unscored }
        };
        let of_prefixes = || applicable(cohort, &self.scored.of_prefixes, "");
        for &share in shares {
            let named = |row: Row, rule: &str| row! { row; rule: rule, keep_share: share, name: format!("{rule}, keep {share}") };
            let random = row! { base; method: "random", label: "random" };
            add(named(random, "drop"), self.unscored(Rule::Drop(share)));
            for (method, scores) in of_prefixes() {
                let row = named(by(method, scores, &is_running), "drop");
                add(row, self.outcomes(scores, |_| 1.0, |_| Rule::Drop(share)));
            }
            for (method, scores) in of_prefixes() {
                let others = self.of_other_folds(scores, is_running);
                let least = |own: &[Option<f64>]| *own.get(own.len() - part_of(own.len(), share))?;
                let rule = |fold: usize| Rule::Stop(least(&others[fold]));
                add(named(by(method, scores, &is_running), "stop"), self.outcomes(scores, |_| 1.0, rule));
            }
        }
        for (method, scores) in applicable(cohort, &self.scored.of_traces, "") {
            let others = self.of_other_folds(scores, |_| true);
            let rank = |member: &Member| {
                let own = scores.get(&member.trace_id).copied();
                1.0 + others[member.fold].partition_point(|other| *other < own) as f64
            };
            let row = row! { by(method, scores, &|_| true); rule: "weighted", name: "weighted" };
            add(row, self.outcomes(&Scores::new(), rank, |_| Rule::First(most)));
        }
        all
    }

    /// The mean of each question's outcome under a resample's weights.
    fn mean(&self, outcomes: &[Outcome], weights: &[u32]) -> Option<Outcome> {
        let (mut accuracy, mut tokens, mut total) = (0.0, 0.0, 0.0);
        for (members, outcome) in self.questions.iter().zip(outcomes) {
            let weight = f64::from(weights[members[0].question_index as usize]);
            accuracy += weight * outcome.accuracy;
            tokens += weight * outcome.tokens;
            total += weight;
        }
        (total > 0.0).then(|| Outcome { accuracy: accuracy / total, tokens: tokens / total })
    }
}

/// A cohort's rows; none unless it has questions with several labelled responses.
fn rows(cohort: &Cohort, scored: &Scored, shares: &[f64], options: &EvalOptions) -> Vec<Row> {
    let replays = Replays { questions: selection::sampled(cohort).into_values().collect(), scored };
    let Some(most) = replays.questions.iter().map(Vec::len).max() else { return Vec::new() };
    let strategies = replays.strategies(cohort, most, shares);
    let estimates = options.bootstrap.estimate(&cohort.questions, |weights| {
        let means = Vec::from_iter(strategies.iter().map(|own| replays.mean(&own.outcomes, weights)));
        let curve = Vec::from_iter(means[..most].iter().flatten().copied());
        let statistics = |own: Option<Outcome>| {
            let Some((own, all)) = own.zip(curve.last()) else { return [None; 6] };
            let at_cost = accuracy_at(&curve, own.tokens);
            [
                Some(own.accuracy),
                Some(own.tokens),
                (all.tokens > 0.0).then(|| own.tokens / all.tokens),
                at_cost,
                at_cost.map(|plain| own.accuracy - plain),
                Some(own.accuracy - all.accuracy),
            ]
        };
        means.iter().copied().flat_map(statistics).collect()
    });
    let (questions, members) = (replays.questions.len(), || replays.questions.iter().flatten());
    let responses = members().count();
    let running = members().filter(|member| scored.lengths.contains_key(&member.trace_id)).count();
    let resampled = BTreeSet::from_iter(members().map(|member| member.question_index)).len();
    let census = format!("{responses} responses to {questions} questions; {running} go on after the cut");
    let mut rows = Vec::new();
    for (at, (strategy, own)) in strategies.iter().zip(estimates.as_chunks::<6>().0).enumerate() {
        let [accuracy, tokens, token_share, at_cost, diff, diff_all] = *own;
        let mut row = row! {
            cohort.row().joined(&strategy.row);
            census: &census, questions: questions, responses: responses, running: running,
            accuracy: accuracy.widen_share(resampled), tokens: tokens, token_share: token_share, majority_accuracy: at_cost.value,
        };
        // A plain vote is not compared with itself.
        if at >= most {
            row.set("diff", diff.widen_difference(resampled));
        }
        if at + 1 != most {
            row.set("diff_all", diff_all.widen_difference(resampled));
        }
        rows.push(row);
    }
    rows
}

pub fn table(
    engine: &Engine,
    stores: &[NamedStore],
    added: &MethodSelection,
    filter: &MethodFilter,
    settings: &PruningSettings,
    options: &EvalOptions,
) -> Result<Table> {
    let shown = [
        Column::plain("name", "rule"),
        Column::plain("label", "by"),
        Column::plain("unscored", "no score, so last").when("unscored"),
        Column::new("tokens", "tokens", Style::Decimal { places: 0, is_signed: false, has_interval: false }),
        Column::value("token_share", "share"),
        Column::estimate("accuracy", "accuracy"),
        Column::difference("diff", "Δ vs majority at that cost"),
        Column::difference("diff_all", "Δ vs majority of all"),
    ];
    let columns = "rule method samples lead keep_share questions responses running tokens± token_share± accuracy± \
        majority_accuracy diff± diff_all± own_traces unscored";
    let mut table = options.table(columns, [Layout::new(cohort::TITLE, shown).only("is_shown")]);
    let (mut cohorts, mut known, mut unscored, mut has_trained) = (vec![], vec![], BTreeSet::new(), false);
    for store in stores {
        let features = Features::all(engine, &store.store, added)?;
        let scored = Scored::load(&features, filter, settings.cut())?;
        let own = store.cohorts(&features.catalog(), options, &selection::COLUMNS)?;
        table.rows.extend(own.iter().flat_map(|cohort| rows(cohort, &scored, settings.shares(), options)));
        for (method, _) in scored.of_traces.iter().filter(|(_, scores)| !scores.is_empty()) {
            has_trained |= method.is_trained;
            if !scored.of_prefixes.iter().any(|(own, scores)| own.name == method.name && !scores.is_empty()) {
                unscored.insert(method.name.clone());
            }
        }
        let datasets = store.store.datasets()?;
        for cohort in own.iter().filter(|cohort| !selection::sampled(cohort).is_empty()) {
            let guided = datasets
                .iter()
                .find(|own| own.name == cohort.dataset && own.settings["candidates"].is_number());
            let note = "was guided, and the tokens of the candidates that it dropped are not counted.";
            table.notes.on(&cohort.name(), guided.map(|dataset| format!("{} {note}", dataset.name)));
        }
        cohorts.extend(own);
        known.extend(features.methods);
    }
    filter.require_known(&known)?;
    ensure!(
        !table.rows.is_empty(),
        "no question has several labelled responses to vote; dump with --samples N"
    );
    let cut = match settings.cut() {
        Cut::Tokens(tokens) => count(tokens, "token"),
        Cut::Steps(steps) => count(steps, "step"),
    };
    table.note(format!(
        "The cut is after a response's first {cut}. Tokens are those of a question's responses."
    ));
    table.note(RULES_NOTE);
    if !unscored.is_empty() {
        table.note(format!(
            "No scores at the cut from {}. A score must need neither the whole trace nor training, and one of states needs --keep steps and a step that has ended.",
            Vec::from_iter(unscored).join(", ")
        ));
    }
    table.note(filter.note());
    table.notes.extend(options.bootstrap.note().into_iter().chain(cohort::foreign_traces_note(&cohorts)));
    table.notes.extend(has_trained.then(|| TRAINED_NOTE.into()));
    table.finish()
}
