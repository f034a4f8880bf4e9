//! Checks that need all rows of an input: how its responses use thinking tags, and whether its fields were
//! given the right roles.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, bail};
use cotlake_core::text::Think;
use cotlake_core::text::grading::{self, Attempt};
use cotlake_core::{Events, count};

use crate::InputOptions;
use crate::input::{Doubt, Record, Response};

/// If at least this share of responses agree with a field such as `final_answer`, the field may hold their
/// own answers and not the gold answers.
const SUSPECT_AGREEMENT: f64 = 0.9;
const GENERATE: &str = "--generate-missing";

/// How the responses of one generator use thinking tags. Responses with no generator are grouped by file.
#[derive(Clone, Copy, Default)]
pub struct TagUsage {
    /// Whether the prompt opened the reasoning, so that a response with no tags was cut off inside it.
    pub opened: bool,
    /// Whether the responses use thinking tags at all.
    pub tagged: bool,
}

/// The [`TagUsage`] of each generator or file.
#[derive(Default)]
pub struct Habits(HashMap<String, TagUsage>);

fn author(record: &Record, response: &Response) -> String {
    let file = || format!("file {}", record.fields.get("file").map_or("", String::as_str));
    response.generator.as_ref().map_or_else(file, |generator| format!("generator {generator}"))
}

impl Habits {
    /// The habit of the generator, or else the file, that this response came from.
    pub fn of(&self, record: &Record, response: &Response) -> TagUsage {
        self.0.get(&author(record, response)).copied().unwrap_or_default()
    }
}

/// The counts behind a [`TagUsage`].
#[derive(Default)]
struct Responses {
    given: usize,
    closing: usize,
    tagged: bool,
    /// Whether some response's prompt opens the reasoning, and that response is not marked as cut off.
    prompt_opens: bool,
}

#[derive(Default)]
pub struct Survey {
    authors: HashMap<String, Responses>,
    /// The number of rows whose response is missing, and the field that showed this in the first such row.
    missing: (usize, String),
    to_generate: usize,
    rival_response: Option<[String; 2]>,
    /// For each gold field that may hold the responses' own answers: the number of responses that agree with
    /// it, and the number that have an answer.
    doubtful_golds: BTreeMap<String, (usize, usize)>,
    /// The fields that looked like a gold answer in every row that has none.
    possible_golds: Option<BTreeSet<String>>,
}

impl Survey {
    /// Decides whether a row with no response gets a generated one, counts as missing, or is an error.
    pub fn resolve_doubt(&mut self, record: &mut Record, may_generate: bool) -> Result<()> {
        match record.doubt.take().filter(|_| !may_generate) {
            Some(Doubt::Unread(field)) => bail!(
                "the row has no response, but '{field}' may hold one; read it with --field 'response={field}', \
                 or have the model write new ones with {GENERATE}"
            ),
            Some(Doubt::Missing(field, response)) => {
                if self.missing.0 == 0 {
                    self.missing.1 = field;
                }
                self.missing.0 += 1;
                record.responses.push(*response);
            }
            None => self.to_generate += usize::from(record.responses.is_empty()),
        }
        if !record.responses.is_empty() {
            self.rival_response = self.rival_response.take().or(record.rival_response.take());
        }
        if record.gold.is_none() {
            let own: BTreeSet<String> = record.possible_golds.iter().cloned().collect();
            self.possible_golds = Some(self.possible_golds.take().map_or(own.clone(), |all| &all & &own));
        }
        Ok(())
    }

    /// Counts a given response. `text` is the whole response, including any thinking from a separate field.
    pub fn add(&mut self, record: &Record, response: &Response, text: &str, reading: &InputOptions) {
        let (tags, own) = (&reading.tags, self.authors.entry(author(record, response)).or_default());
        if text.trim().is_empty() {
            return;
        }
        own.given += 1;
        // Tags that cotlake put around a separate thinking field are no evidence of the generator's own
        // habit.
        own.closing += usize::from(response.thinking.is_none() && tags.closes(text));
        own.tagged |= tags.closing_for(text).is_some();
        own.prompt_opens |= response.cut_off != Some(true) && record.prompt_opens(tags);
        if let Some(field) = &record.doubtful_gold {
            let conclusions =
                Vec::from_iter(tags.spans(text, false).conclusions.into_iter().map(|part| &text[part]));
            let gold = record.gold.as_deref().map(grading::gold_answer);
            let attempt = Attempt {
                question: &record.question,
                gold: gold.as_deref(),
                conclusions: &conclusions,
                ..Attempt::default()
            };
            let verdict = grading::grade(&attempt, reading.leniency);
            let (agreeing, all) = self.doubtful_golds.entry(field.clone()).or_default();
            *agreeing += usize::from(verdict.correct == Some(true));
            *all += usize::from(verdict.answer.is_some());
        }
    }

    /// Fails if the rows together suggest that a field has the wrong role, or that the reasoning was removed.
    pub fn refuse_doubts(&self, think: Think) -> Result<()> {
        let given: usize = self.authors.values().map(|own| own.given).sum();
        if let (1.., field) = &self.missing
            && given == 0
        {
            bail!(
                "its rows have '{field}', as if they had been answered, but no response; name the field that holds it with \
                 --field response=NAME, or have the model write new ones with {GENERATE}"
            );
        }
        if let Some([source, rival]) = &self.rival_response {
            bail!(
                "the response could be {source} or '{rival}', and the other a reference solution; name it, as in \
                 --field 'response={rival}' (the third message of a conversation is messages[2])"
            );
        }
        if think == Think::Auto && self.authors.values().any(|own| own.prompt_opens && !own.tagged) {
            bail!(
                "its prompts open the reasoning, and no response closes it, so the harness has removed the reasoning, as \
                 think_end_token does; log whole responses. If all were cut off add --think opened, and to score what is left --think none"
            );
        }
        let is_suspect =
            |(agreeing, all): (usize, usize)| all > 0 && agreeing as f64 >= SUSPECT_AGREEMENT * all as f64;
        let suspect = self.doubtful_golds.iter().find(|(_, counts)| is_suspect(**counts));
        if let Some((field, (agreeing, all))) = suspect {
            bail!(
                "'{field}' could be the gold answer or the response's own, which it equals in {agreeing} of {all}; \
                 choose with --field gold={field} or --field answer={field}"
            );
        }
        Ok(())
    }

    /// Warns of anything surprising in how the input was read, and returns each generator's or file's habit.
    pub fn finish(self, name: &str, think: Think, events: &Events) -> Habits {
        if let (missing @ 1.., field) = &self.missing {
            events.warn(format!(
                "{name}: the response is missing in {} with '{field}'; each counts as missing, unless you add {GENERATE}",
                count(*missing, "row")
            ));
        }
        if self.to_generate > 0 && !self.authors.is_empty() {
            let rows = count(self.to_generate, "row");
            events.note(format!("{name}: beside the given responses, the model is to answer {rows}"));
        }
        if let Some(fields) = self.possible_golds.as_ref().filter(|fields| !fields.is_empty()) {
            events.warn(format!(
                "{name} has rows with no gold answer, but with a letter or a number in '{}'; if that is it, add --field 'gold={}'",
                Vec::from_iter(fields.iter().map(String::as_str)).join("' and in '"),
                fields.first().map_or("", String::as_str),
            ));
        }
        let habit = |own: Responses| {
            let opened =
                if think == Think::Auto { 2 * own.closing > own.given } else { think == Think::Opened };
            TagUsage { opened, tagged: opened || own.tagged }
        };
        Habits(self.authors.into_iter().map(|(author, own)| (author, habit(own))).collect())
    }
}

/// Counts the input's correctness labels that differ from our own grading.
#[derive(Default)]
pub struct Disagreements {
    compared: usize,
    differing: usize,
    first_ids: Vec<String>,
}

impl Disagreements {
    /// Compares a trace's given label with our verdict, if it has both.
    pub fn add(&mut self, id: &str, label: Option<bool>, graded: Option<bool>) {
        let Some((label, graded)) = label.zip(graded) else { return };
        self.compared += 1;
        self.differing += usize::from(label != graded);
        self.first_ids.extend((label != graded && self.first_ids.len() < 10).then(|| id.to_owned()));
    }

    /// A line that reports the disagreements; `None` if no label was compared.
    pub fn report(&self) -> Option<String> {
        let ids = self.first_ids.join(", ");
        let which = if ids.is_empty() { ids } else { format!("; the labels win (first ids: {ids})") };
        (self.compared > 0).then(|| {
            format!("{} of {} given labels disagree with our grading{which}", self.differing, self.compared)
        })
    }
}
