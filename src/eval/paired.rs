//! Two models, or two prompts, compared on the questions that both have.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use cotlake_core::count;
use cotlake_core::stats::bootstrap::weighted_mean;
use cotlake_core::stats::{Case, Convention, Curve, Questions, Ranking};
use cotlake_query::{Engine, Features, Method, MethodSelection, Scores};
use cotlake_store::identity;

use crate::cohort::{self, Cohort, Member, NamedStore};
use crate::metrics::{applicable, label};
use crate::traces::ScoredMethods;
use crate::{Column, EvalOptions, Layout, Row, Subject, Table, TableBuilder, TableSettings, row};

const COLUMNS: &str = "baseline_model baseline_dataset method metric questions value± baseline_value± diff± positive trained reads_labels";

/// A metric's name, its heading, and its value on a curve.
type Metric = (&'static str, &'static str, fn(&Curve, Convention) -> Option<f64>);

const METRICS: [Metric; 4] = [
    ("auroc", "AUROC", |curve, _| curve.auroc()),
    ("aupr", "AUPR", Curve::aupr),
    ("fpr95", "FPR@95", Curve::fpr95),
    ("prr", "PRR", |curve, _| curve.prr()),
];

/// One side of a comparison.
#[derive(Clone, Copy)]
struct Side<'a> {
    cohort: &'a Cohort,
    methods: &'a [(Method, Scores)],
}

/// A cohort and the one that it is compared with.
struct Pair<'a> {
    sides: [Side<'a>; 2],
    questions: Questions,
    /// For each side, its labelled traces of the questions that both have. Each has the number of its question's
    /// text, and the index under which that is resampled.
    traces: [Vec<(&'a Member, usize, u32)>; 2],
}

impl<'a> Pair<'a> {
    /// Questions are matched by their texts, since two inputs may give one id to different questions.
    fn new(own: Side<'a>, baseline: Side<'a>) -> Self {
        let labelled =
            |side: Side<'a>| {
                let members = side.cohort.members.iter().filter(|member| member.correct.is_some());
                Vec::from_iter(members.map(|member| {
                    (member, identity::question_id(member.text("question").unwrap_or_default()))
                }))
            };
        let (sides, mut questions, mut shared) =
            ([own, baseline].map(labelled), Questions::default(), HashMap::new());
        let texts: HashSet<&String> = sides[0].iter().map(|(_, text)| text).collect();
        for (member, text) in sides[1].iter().filter(|(_, text)| texts.contains(text)) {
            let number = shared.len();
            shared.entry(text).or_insert_with(|| (number, questions.index(&member.question_id)));
        }
        let traces = sides.each_ref().map(|side| {
            side.iter()
                .filter_map(|(member, text)| {
                    shared.get(text).map(|&(number, index)| (*member, number, index))
                })
                .collect()
        });
        Self { sides: [own, baseline], questions, traces }
    }

    /// The columns that all the pair's rows have.
    fn row(&self) -> Row {
        let [own, baseline] = self.sides.map(|side| side.cohort);
        let shared = HashSet::<usize>::from_iter(self.traces[0].iter().map(|trace| trace.1)).len();
        let [traces, others] = self.traces.each_ref().map(Vec::len);
        row! {
            own.row();
            baseline_model: &baseline.model, baseline_dataset: &baseline.dataset, questions: shared,
            title: format!("{}, against {}", own.title(), baseline.title()),
            census: format!("{} in common, with {traces} and {others} labelled traces", count(shared, "question")),
        }
    }

    fn add_accuracy(&self, table: &mut TableBuilder, options: &EvalOptions) {
        let outcome =
            |&(member, _, index): &(&Member, usize, u32)| (index, f64::from(member.correct == Some(true)));
        let outcomes = self.traces.each_ref().map(|side| Vec::from_iter(side.iter().map(outcome)));
        let [value, baseline, diff] = options.estimate(&self.questions, |weights| {
            let [own, baseline] = outcomes.each_ref().map(|side| weighted_mean(side, weights));
            [own, baseline, own.zip(baseline).map(|(own, baseline)| own - baseline)]
        });
        let resampled = HashSet::<u32>::from_iter(outcomes[0].iter().map(|own| own.0)).len();
        table.rows.push(row! {
            self.row();
            method: None::<String>, label: None::<String>, metric: "accuracy", heading: "accuracy", positive: "right",
            value: value.widen_share(resampled), baseline_value: baseline.widen_share(resampled), diff: diff.widen_difference(resampled),
        });
    }

    /// Adds one method's metrics, on the questions of which it scores a trace on both sides.
    fn add_method(
        &self,
        table: &mut TableBuilder,
        method: &Method,
        scores: [&Scores; 2],
        metrics: &[Metric],
        options: &EvalOptions,
    ) {
        let scored = [0, 1].map(|side| {
            let with_score = |&(member, text, index): &(&Member, usize, u32)| {
                Some((
                    text,
                    Case { question: index, ..member.case(*scores[side].get(&member.trace_id)?, options)? },
                ))
            };
            Vec::from_iter(self.traces[side].iter().filter_map(with_score))
        });
        let [own, other] =
            scored.each_ref().map(|side| HashSet::<usize>::from_iter(side.iter().map(|case| case.0)));
        let shared = &own & &other;
        let rankings = scored.map(|side| {
            Ranking::new(side.iter().filter(|case| shared.contains(&case.0)).map(|case| case.1).collect())
        });
        let estimates = options.bootstrap.estimate(&self.questions, |weights| {
            let curves =
                rankings.each_ref().map(|ranking| ranking.curve(|question| weights[question as usize]));
            let of_metric = |(_, _, metric): &Metric| {
                let [own, baseline] = curves.each_ref().map(|curve| metric(curve, options.convention));
                [own, baseline, own.zip(baseline).map(|(own, baseline)| own - baseline)]
            };
            metrics.iter().flat_map(of_metric).collect()
        });
        let fewest = rankings.each_ref().map(Ranking::fewest_questions);
        for (&(name, heading, _), &[value, baseline, diff]) in metrics.iter().zip(estimates.as_chunks().0) {
            table.rows.push(row! {
                self.row();
                method: &method.name, label: label(method), trained: method.is_trained, reads_labels: method.reads_labels,
                metric: name, heading: heading, questions: shared.len(), positive: options.positive_name(),
                value: value.widen_metric(fewest[0]), baseline_value: baseline.widen_metric(fewest[1]), diff: diff,
            });
        }
    }
}

/// Each cohort with the one that it is compared with: its counterpart in the first store, or, if there is only one
/// store, that of the first data set.
fn pairs<'a>(stores: &'a [(ScoredMethods, Vec<Cohort>)], options: &EvalOptions) -> Vec<Pair<'a>> {
    let sides = |(scored, cohorts): &'a (ScoredMethods, Vec<Cohort>)| {
        Vec::from_iter(cohorts.iter().map(|cohort| Side { cohort, methods: &scored.methods }))
    };
    let has_one_dataset =
        |sides: &[Side]| sides.iter().all(|side| side.cohort.dataset == sides[0].cohort.dataset);
    let first = sides(&stores[0]);
    let mut pairs = Vec::new();
    let mut add = |own: &[Side<'a>], baselines: &[Side<'a>], any_dataset: bool| {
        for &side in own {
            let is_counterpart = |other: &&Side| {
                other.cohort.groups == side.cohort.groups
                    && (any_dataset || other.cohort.dataset == side.cohort.dataset)
            };
            pairs.extend(baselines.iter().find(is_counterpart).map(|&baseline| Pair::new(side, baseline)));
        }
    };
    if stores.len() == 1 {
        let dataset = options.dataset.first().unwrap_or(&first[0].cohort.dataset);
        let (baselines, others): (Vec<Side>, Vec<Side>) =
            first.iter().partition(|side| side.cohort.dataset == *dataset);
        add(&others, &baselines, true);
    }
    for own in stores[1..].iter().map(sides) {
        add(&own, &first, has_one_dataset(&own) && has_one_dataset(&first));
    }
    pairs
}

/// The table of `--paired`: of the accuracy, or of each method's metrics.
pub fn table(
    engine: &Engine,
    stores: &[NamedStore],
    added: &MethodSelection,
    settings: &TableSettings,
) -> Result<Table> {
    let TableSettings { of, methods: filter, comparison, options, .. } = settings;
    let metrics = comparison.choose(&METRICS.map(|metric| (metric.0, metric)), |name| name == "auroc")?;
    let shown = [
        Column::plain("label", "method").when("label"),
        Column::plain("heading", "metric"),
        Column::plain("questions", "questions"),
        Column::estimate("value", "value"),
        Column::estimate("baseline_value", "against"),
        Column::difference("diff", "Δ"),
    ];
    let mut table = options.table(COLUMNS, [Layout::new(cohort::TITLE, shown)]);
    let (mut loaded, mut known) = (Vec::new(), Vec::new());
    for store in stores {
        let features = Features::all(engine, &store.store, added)?;
        known.extend(features.methods.iter().filter(|method| !method.per_step).cloned());
        let scored = if *of == Subject::Accuracy {
            ScoredMethods::default()
        } else {
            ScoredMethods::load(&features, filter, None)?
        };
        loaded.push((scored, store.cohorts(&features.catalog(), options, &["question"])?));
    }
    filter.require_known(&known)?;
    let (pairs, apart): (Vec<_>, Vec<_>) =
        pairs(&loaded, options).into_iter().partition(|pair| !pair.traces[0].is_empty());
    ensure!(
        !pairs.is_empty(),
        "--paired needs two stores with a data set of one name, or two data sets of one store, that have labelled traces of the same questions"
    );
    for pair in &pairs {
        let [own, baseline] = pair.sides;
        if *of == Subject::Accuracy {
            pair.add_accuracy(&mut table, options);
            continue;
        }
        for (method, scores) in applicable(own.cohort, own.methods, "") {
            let twin = applicable(baseline.cohort, baseline.methods, "")
                .find(|(other, _)| other.name == method.name);
            twin.inspect(|(_, others)| {
                pair.add_method(&mut table, method, [scores, others], &metrics, options)
            });
        }
        for (side, traces) in pair.sides.iter().zip(&pair.traces) {
            let labels = traces.iter().map(|&(member, _, index)| (index, member.correct == Some(true)));
            table.notes.extend(
                options
                    .bootstrap
                    .rare_class_note(&side.cohort.name(), labels)
                    .filter(|note| !table.notes.contains(note)),
            );
        }
    }
    for [own, baseline] in apart.iter().map(|pair| pair.sides) {
        table.note(format!(
            "{} has no labelled question in common with {}.",
            own.cohort.name(),
            baseline.cohort.name()
        ));
    }
    let has_pair = |cohort: &&Cohort| {
        pairs.iter().chain(&apart).flat_map(|pair| pair.sides).any(|side| std::ptr::eq(side.cohort, *cohort))
    };
    for cohort in loaded.iter().flat_map(|(_, cohorts)| cohorts).filter(|cohort| !has_pair(cohort)) {
        table.note(format!(
            "{} is left out, since the other side has no such data set or group.",
            cohort.name()
        ));
    }
    if *of != Subject::Accuracy {
        table.notes.extend([options.note("answer", options.positive_name()), filter.note()]);
    }
    table.note("Questions are matched by their texts. Each side has its own traces of them.");
    table.notes.extend(options.bootstrap.note());
    table.notes.extend(cohort::foreign_traces_note(
        pairs.iter().flat_map(|pair| pair.sides.map(|side| side.cohort)),
    ));
    loaded.iter().for_each(|(scored, _)| scored.add_notes(&mut table));
    table.finish()
}
