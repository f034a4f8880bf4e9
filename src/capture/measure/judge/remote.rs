//! A model on a server as the judge.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use cotlake_core::text::{Pattern, Tags, pattern};
use cotlake_core::{Events, count};
use cotlake_store::{Coverage, Run, Store, Table};
use serde_json::json;

use super::prompt::{JudgementRow, quoted, request, skip_reason};
use crate::job::Workload;
use crate::measure::driver::{Pass, Plan, TaskQueue, drive};
use crate::measure::scoring_model::ON_SERVER;
use crate::measure::settings::Judge;
use crate::measure::stored::{NO_STEPS, Source, StoredTrace};
use crate::openai::{Reply, Server};

/// A pattern for a number with a decimal point or a decimal comma.
const NUMBER: &str = r"([-+−–]?(?:[0-9]+(?:[.,][0-9]+)?|\.[0-9]+))";
/// The ways in which a reply may give its score, the most reliable first: after the word "score", in brackets
/// at the end, or as the whole reply.
static FORMS: [Pattern; 3] = [
    Pattern::new(|| {
        pattern(&format!(r"(?im)score\W{{0,2}}[:=][\s*]*(?:\[\s*{NUMBER}\s*\]|{NUMBER}[*. \r]*$)"))
    }),
    Pattern::new(|| pattern(&format!(r"\[\s*{NUMBER}\s*\][\s*.]*$"))),
    Pattern::new(|| pattern(&format!(r"^[\s*]*{NUMBER}[\s*.]*$"))),
];

/// Extracts the score from a reply. A number outside the range from -1 to 1, or inside the thinking, does not
/// count.
fn score(reply: &str) -> Option<f64> {
    let conclusion = &reply[Tags::default().spans(reply, false).conclusions.pop()?];
    let found = FORMS.iter().find_map(|form| form.captures_iter(conclusion).last())?;
    let number = found.iter().skip(1).flatten().next()?.as_str().replace(['−', '–'], "-").replace(',', ".");
    number.parse().ok().filter(|score| (-1.0..=1.0).contains(score))
}

struct Client<'a> {
    server: Server<'a>,
    settings: &'a Judge,
    events: &'a Events,
    unreadable: AtomicUsize,
}

impl Pass for Client<'_> {
    type Row = JudgementRow;
    /// The first step that is still to be judged.
    type Task = usize;
    type Worker = ();

    fn plan(&self, trace: &StoredTrace, _: &Source, rows: &[JudgementRow]) -> Result<Plan<usize>> {
        let (reward, steps) = (self.settings.reward, trace.num_steps());
        let workload = |sequences| Workload { sequences, ..Workload::default() };
        Ok(match (skip_reason(trace, reward), rows.first()) {
            (Some(reason), None) => Plan::Skip(reason),
            // Keep the stored replies: they are valid again if a later `grade` restores the trace's answer.
            (Some(_), Some(_)) => Plan::Current,
            _ if steps == 0 => Plan::Skip(NO_STEPS.into()),
            (_, Some(row)) if row.answer != quoted(trace, reward) => Plan::Replace(0, workload(steps)),
            _ if steps == rows.len() => Plan::Current,
            _ => Plan::Add(rows.len(), workload(steps - rows.len())),
        })
    }

    fn workers(&self, workload: &Workload) -> Result<Vec<()>> {
        let requests = count(workload.sequences, "request");
        self.events.note(format!("{requests} to send to {}", self.server.name()));
        Ok(vec![(); self.settings.server_options.concurrency.into()])
    }

    fn work(&self, (): &mut (), queue: &TaskQueue<usize, JudgementRow>) -> Result<()> {
        while let Some((trace, first)) = queue.take() {
            // Replies may cost money, so each is submitted as it arrives, and survives a later failure.
            for step in (*first..trace.num_steps()).take_while(|_| !queue.has_failed()) {
                let asked = self.server.ask(&request(trace, self.settings.reward, step));
                let Reply { text, is_whole, tokens } =
                    asked.with_context(|| format!("step {step} of {}", trace.row.name()))?;
                let score = score(&text).filter(|_| is_whole);
                self.unreadable.fetch_add(score.is_none().into(), Ordering::Relaxed);
                queue.progress.add_tokens(tokens)?;
                let answer = quoted(trace, self.settings.reward);
                queue.submit_part(trace, vec![JudgementRow { step, score, reply: Some(text), answer }])?;
            }
            queue.progress.add_trace(None);
        }
        Ok(())
    }
}

pub fn measure(store: &Store, settings: &Judge) -> Result<Coverage> {
    let Judge { reward, server_options, scope } = settings;
    let model =
        scope.supervisor.as_deref().context("--server needs --model, the name that the server knows")?;
    // The server's URL is not recorded: it may hold a secret, and may change while the model stays the same.
    let run = Run {
        measure: Table::Judgements,
        name: scope.run.clone().unwrap_or(model.into()),
        model: model.into(),
        revision: format!("{model}{ON_SERVER}"),
        settings: json!({"reward": reward, "request": server_options.request}),
    };
    let server = Server::new(server_options, model)?;
    let events = store.events();
    let client = Client { server, settings, events, unreadable: 0.into() };
    let coverage = drive(store, &client, &run, scope)?;
    if let unreadable @ 1.. = client.unreadable.into_inner() {
        let steps = count(unreadable, "step");
        events.warn(format!("no score could be read for {steps}; see judgements.reply"));
    }
    Ok(coverage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_score_is_read_only_where_it_is_meant_as_one() {
        for (reply, expected) in [
            ("Step 3 adds 1. Score: [-0.5]", Some(-0.5)),
            ("Score: [0.2] is the form.\n**Score:** −.25\nThat is all.", Some(-0.25)),
            ("It helps. [0,4].", Some(0.4)),
            (" 1\n", Some(1.0)),
            ("<think>Score: [1]</think>score = 0", Some(0.0)),
            ("<think>Score: [1]", None),
            ("Score: [7]", None),
            ("Score: 1/10", None),
            ("The range is [-1, 1]", None),
            ("Step 1 is fine.", None),
            ("", None),
        ] {
            assert_eq!(score(reply), expected, "{reply}");
        }
    }
}
