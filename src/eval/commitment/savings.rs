//! The tokens saved and the accuracy lost by stopping at the commitment point, at each threshold.

use cotlake_core::stats::bootstrap::{questions_among, weighted_mean};
use cotlake_core::stats::paired::mcnemar;

use super::gather::{Block, LensData, Trace};
use crate::{Column, Layout, Row, TableBuilder, cohort, row};

/// The thresholds are 1/20, 2/20 and so on. Displayed tables show every second one; CSV and JSON have all.
const POINTS: u32 = 20;

/// The number of steps after which early stopping would cut a trace; `None` if the trace would run to its
/// end.
fn stop(trace: &Trace, threshold: f64) -> Option<usize> {
    trace.commitment(threshold).filter(|&prefix| prefix < trace.steps.len())
}

/// Whether a trace's answer is right with early stopping, and without. `None` unless an answer was forced at
/// every prefix, so that all thresholds are judged on the same traces.
fn outcomes(trace: &Trace, threshold: f64) -> Option<[bool; 2]> {
    let forced = trace.truncations()?;
    // A trace with a label and no gold answer has no forced answer that can be graded.
    let whole = forced[0].correct.and(trace.correct)?;
    Some([stop(trace, threshold).map_or(Some(whole), |prefix| forced[prefix].correct)?, whole])
}

/// A block's row at one threshold.
fn point(study: &LensData, block: &Block, threshold: f64) -> Row {
    let list = |of: &dyn Fn(&Trace) -> Option<f64>| -> Vec<(u32, f64)> {
        block.traces.iter().filter_map(|trace| Some((trace.question, of(trace)?))).collect()
    };
    let after = |trace: &Trace, prefix: usize| trace.tokens.iter().skip(prefix).sum::<usize>() as f64;
    let lists = [
        list(&|trace| Some(stop(trace, threshold).is_some().into())),
        list(&|trace| Some(stop(trace, threshold).map_or(0.0, |prefix| after(trace, prefix)))),
        list(&|trace| Some(after(trace, 0))),
        list(&|trace| outcomes(trace, threshold).map(|[cut, _]| cut.into())),
        list(&|trace| outcomes(trace, threshold).map(|[cut, whole]| f64::from(cut) - f64::from(whole))),
    ];
    let [stopped, saved, share, accuracy, change] = study.options.estimate(&study.questions, |weights| {
        let [stopped, saved, all, accuracy, change] =
            lists.each_ref().map(|list| weighted_mean(list, weights));
        let share = saved.zip(all.filter(|&all| all > 0.0)).map(|(saved, all)| saved / all);
        [stopped, saved, share, accuracy, change]
    });
    let [traces, graded] = [&lists[0], &lists[3]].map(questions_among);
    let changes = &lists[4];
    let [gained, lost] = [1.0, -1.0].map(|change| changes.iter().filter(|own| own.1 == change).count());
    row! {
        block.row();
        title: format!("{}: stopping at the commitment point", block.title()),
        census: format!("{} of {} traces have forced answers to grade", changes.len(), block.traces.len()),
        threshold: threshold, n: block.traces.len(), graded: changes.len(), p: (!changes.is_empty()).then(|| mcnemar(gained, lost)),
        stopped: stopped.widen_share(traces), tokens_saved: saved, share_saved: share.widen_share(traces),
        accuracy: accuracy.widen_share(graded), accuracy_change: change.widen_difference(graded),
    }
}

pub fn table(study: &LensData) -> TableBuilder {
    let shown = [
        Column::plain("threshold", "threshold"),
        Column::estimate("stopped", "traces stopped"),
        Column::estimate("tokens_saved", "tokens saved a trace"),
        Column::estimate("share_saved", "share of reasoning"),
        Column::estimate("accuracy", "accuracy"),
        Column::difference("accuracy_change", "change"),
        Column::plain("p", "McNemar's p"),
    ];
    let columns = "run threshold n graded stopped± tokens_saved± share_saved± accuracy± accuracy_change± p";
    let mut table = study.options.table(columns, [Layout::new(cohort::TITLE, shown).only("is_shown")]);
    let blocks = || study.blocks.iter().filter(|block| !block.traces.is_empty());
    for block in blocks() {
        let row = |index: u32| row! { point(study, block, f64::from(index) / f64::from(POINTS)); is_shown: index.is_multiple_of(2) };
        table.rows.extend((1..POINTS).map(row));
    }
    table.note("Stopping is with hindsight: the lens looks for an answer that is known only afterwards.");
    if blocks().any(|block| block.traces.iter().all(|trace| outcomes(trace, study.threshold).is_none())) {
        table.note("Its accuracy needs gold answers, and the truncation of `measure STORE interventions`.");
    }
    table
}
