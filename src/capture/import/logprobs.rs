//! Responses that come with their tokens' log-probabilities and no hidden states, as APIs and vLLM give them.

use anyhow::{Context, Result, bail, ensure};
use cotlake_core::math::logits::{CONFIDENT, Summary, TOP};
use cotlake_core::text::Tokenised;
use cotlake_core::{hash, shorten};
use cotlake_store::{EMPTY_RESPONSE, ModelInfo};
use serde_json::Value;

use super::captured::ROUNDING;
use crate::corpus::{Corpus, Ends, Entry, segmentation};
use crate::dump::Trace;
use crate::input::Record;

/// APIs give this for a token that is too unlikely to be among those whose values they report.
const UNKNOWN: f64 = -9999.0;

/// A token of a response.
struct Token {
    bytes: Vec<u8>,
    /// NaN if the API gave no value.
    logprob: f32,
    /// The bytes and log-probabilities of the likeliest tokens at its position.
    top: Vec<(Vec<u8>, f32)>,
}

/// What a store records of a model that is known only by its name.
pub fn model(name: &str) -> ModelInfo {
    ModelInfo {
        name: name.to_owned(),
        layers: 1,
        width: 1,
        vocabulary: 1,
        precision: ModelInfo::IMPORTED.into(),
        final_norm: true,
        captured_layers: Some(Vec::new()),
        ..ModelInfo::default()
    }
}

/// An API gives no ids, so a token gets one from its bytes.
fn id_of(bytes: &[u8]) -> u32 {
    (hash::of_text(&bytes.escape_ascii().to_string()) >> 33) as u32
}

fn logprob(value: &Value) -> Result<f32> {
    let number = value.as_f64().filter(|&number| number <= ROUNDING.into());
    let number =
        number.with_context(|| format!("{} is no log-probability", shorten(&value.to_string(), 40)))?;
    Ok(if number <= UNKNOWN { f32::NAN } else { number.min(0.0) as f32 })
}

/// The bytes and the log-probability in an object such as `{"token": "a", "logprob": -0.1}`.
fn entry(value: &Value) -> Result<(Vec<u8>, f32)> {
    let bytes = serde_json::from_value::<Vec<u8>>(value["bytes"].clone()).ok();
    let text = || Some(value["token"].as_str().or(value["decoded_token"].as_str())?.into());
    let bytes =
        bytes.or_else(text).with_context(|| format!("{} has no token", shorten(&value.to_string(), 40)))?;
    Ok((bytes, logprob(&value["logprob"])?))
}

/// Reads the form of chat completions, that of completions, or vLLM's list with an object of tokens by id for each
/// position, in which the sampled token is the first.
fn tokens(logprobs: &Value) -> Result<Vec<Token>> {
    if let Some(texts) = logprobs["tokens"].as_array() {
        let token = |(at, text): (usize, &Value)| {
            let top = logprobs["top_logprobs"][at].as_object().into_iter().flatten();
            Ok(Token {
                bytes: text.as_str().context("a token is no text")?.into(),
                logprob: logprob(&logprobs["token_logprobs"][at])?,
                top: top
                    .map(|(text, value)| Ok((text.as_str().into(), logprob(value)?)))
                    .collect::<Result<_>>()?,
            })
        };
        return texts.iter().enumerate().map(token).collect();
    }
    let token = |own: &Value| {
        let by_id = own.as_object().filter(|own| !own.contains_key("logprob"));
        let (bytes, logprob) = entry(by_id.and_then(|all| all.values().next()).unwrap_or(own))?;
        let top = match by_id {
            // The sampled token is there whatever its rank, so only the ranks with no gap before them count.
            Some(all) => {
                (1..).map_while(|rank: u32| all.values().find(|own| own["rank"] == rank)).map(entry).collect()
            }
            None => own["top_logprobs"].as_array().into_iter().flatten().map(entry).collect::<Result<_>>(),
        };
        Ok(Token { bytes, logprob, top: top? })
    };
    let list = logprobs.as_array().or(logprobs["content"].as_array());
    list.context("they are no list of tokens, and have no `content` or `tokens`")?.iter().map(token).collect()
}

fn spelt(tokens: &[Token]) -> Tokenised {
    let bytes = Vec::from_iter(tokens.iter().flat_map(|token| token.bytes.iter().copied()));
    let (text, mut end) = (bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()), 0);
    let range = |token: &Token| {
        let start = text.floor_char_boundary(end);
        end += token.bytes.len();
        start..text.ceil_char_boundary(end)
    };
    let ranges = tokens.iter().map(range).collect();
    Tokenised { text: text.to_owned(), ids: tokens.iter().map(|token| id_of(&token.bytes)).collect(), ranges }
}

/// The number of tokens that spell `response`, if the tokens begin with it. An end token or a stop text may follow.
fn count_of(tokens: &Tokenised, response: &str) -> Option<usize> {
    // A response that was cut off within a character ends with a replacement for it, which no token spells.
    let response = response.trim_end_matches(char::REPLACEMENT_CHARACTER);
    let visible = |text: &str| String::from_iter(text.split_whitespace());
    let (wanted, mut covered) = (visible(response), 0);
    let mut blanks = response.len() - response.trim_end().len();
    let is_own = |piece: &&str| {
        let is_within = covered < wanted.len();
        covered += visible(piece).len();
        let is_blank = piece.trim().is_empty() && (1..=blanks).contains(&piece.len());
        if covered >= wanted.len() {
            blanks = blanks.saturating_sub(piece.len() - piece.trim_end().len());
        }
        is_within || is_blank
    };
    if !visible(&tokens.text).starts_with(&wanted) {
        return None;
    }
    let count = tokens.pieces().take_while(is_own).count();
    // The further tokens of the last character have no piece of their own.
    let end = tokens.ranges[..count].last().map_or(0, |range| range.end);
    Some(count + tokens.ranges[count..].iter().take_while(|range| range.start < end).count())
}

fn summary(token: &Token) -> Summary {
    let mut top =
        Vec::from_iter(token.top.iter().filter(|own| !own.1.is_nan()).map(|own| (id_of(&own.0), own.1)));
    top.sort_by(|a, b| b.1.total_cmp(&a.1));
    let likeliest = top.get(..CONFIDENT);
    let confidence =
        likeliest.map_or(f32::NAN, |all| -all.iter().map(|own| own.1).sum::<f32>() / CONFIDENT as f32);
    top.truncate(TOP);
    let [entropy, temp_scaled, logit_energy, self_certainty] = [f32::NAN; 4];
    let max_prob = top.first().map_or(f32::NAN, |best| best.1.exp());
    Summary {
        logprob: token.logprob,
        entropy,
        max_prob,
        temp_scaled,
        logit_energy,
        self_certainty,
        confidence,
        top,
    }
}

/// Builds the trace of a record's response number `sample`, with the statistics of its tokens.
pub fn trace(corpus: &Corpus, entry: &Entry, record: &Record, sample: u32) -> Result<(Trace, Vec<Summary>)> {
    let (mut row, given) =
        (segmentation::base_row(corpus, entry, record, sample), &record.responses[sample as usize]);
    row.fields.retain(|name, _| !name.eq_ignore_ascii_case("logprobs"));
    if row.response.trim().is_empty() {
        row.skipped.get_or_insert(EMPTY_RESPONSE.into());
    }
    let (mut ends, mut own) = (Ends::of(given, record, corpus), Vec::new());
    if row.skipped.is_none() {
        let logprobs = given.logprobs.as_ref().context("it has neither `logprobs` nor a field `states`")?;
        own = tokens(logprobs).context("its logprobs")?;
        let all = spelt(&own);
        // If the prompt opened the reasoning, the tokens lack the tag that is put before thinking from its own field.
        let bare = row.response.strip_prefix(&corpus.reading.tags.open).filter(|_| given.thinking.is_some());
        let count = match (count_of(&all, &row.response), bare.and_then(|bare| count_of(&all, bare))) {
            (Some(count), _) => count,
            (None, Some(count)) => {
                ends.opened = true;
                count
            }
            (None, None) => bail!(
                "the tokens of its logprobs spell '{}', and not its whole response '{}'",
                shorten(&all.text, 40),
                shorten(&row.response, 40)
            ),
        };
        own.truncate(count);
        ensure!(own.iter().any(|token| !token.logprob.is_nan()), "all its log-probabilities are {UNKNOWN}");
        if own.iter().any(|token| token.logprob.is_nan()) {
            corpus.events.warn(format!(
                "some log-probabilities are {UNKNOWN}, an API's mark for a very unlikely token; they are stored as NULL, and their traces get no `logprob` score"
            ));
        }
    }
    let response = spelt(&own);
    if row.skipped.is_none() {
        row.response.clone_from(&response.text);
    }
    let prompt =
        Tokenised { text: record.prompt.clone().unwrap_or(record.question.clone()), ..Tokenised::default() };
    let trace = Trace { row, prompt, response: Some(response), steps: given.steps.clone(), ends };
    Ok((trace, own.iter().map(summary).collect()))
}
