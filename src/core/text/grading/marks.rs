//! Answer marks: the places where a response announces its answer, in a box, in a tag, or with a phrase such
//! as "the answer is".

use std::ops::Range;

use super::boxes;
use super::notation::{formulas, text_before};
use crate::text::Pattern;

/// Only this many phrases, and this many tags, are read from the end of the response. A model that loops may
/// write thousands.
const MOST_PHRASES: usize = 16;

static TAGGED: Pattern =
    pattern!(r"(?s)<(?:final_)?answer>(.*?)</(?:final_)?answer>|<\|begin_of_box\|>(.*?)<\|end_of_box\|>");
static KEYED: Pattern = pattern!(
    r#"(?i)"(?:final[_ ]?)?answer"\s*:\s*("(?:[^"\\]|\\.)*"|\[[^\]]*\]|[^\s,}\[]+)(?:(?:"(?:[^"\\]|\\.)*"|[^{}"])*\})?"#
);
/// GSM8K's `####` mark. It is also a Markdown heading, so it counts only before a lone number or on the last
/// line.
static HASHES: Pattern = pattern!(r"####[ \t]*(?:([-$]*[0-9][-0-9,./ ]*)[ \t!%]*\r?\n|([^\s#][^\n]*)\s*$)");
static LAST_LINE: Pattern = pattern!(r"(?:^|\n)A:[ \t]*([^\n]+)\s*$");
static PHRASE: Pattern = pattern!(concat!(
    r"(?i)(?:\b(?:answers?|(?:correct|best|right) (?:options?|choices?))",
    r"(?: (?:to|for) (?:the|this|your) \w+)?(?: here)? (?:is|are|would be|should be|must be|will be|has to be|seems to be|appears to be|remains)\b",
    r"|\bactually,? it(?:['’]s| is| should be)\b",
    r"|(?:antwort|respuesta|réponse|ответ|jibu|উত্তর|సమాధానం|คำตอบ|答案|答え)",
    r"(?: (?:ist|lautet|es|est|ni)\b|คือ|是|为|は|[ *]*:))[ :*]*",
    r"|(?<heading>\b(?:answers?|ans|(?:correct|best) (?:options?|choices?))[ *]*[:=][ *]*|(?m:^[#* ]+(?:final )?answer[* \r]*$))",
));
/// Phrases such as "I choose", which announce an option only if the option's letter follows at once.
static PICK: Pattern = pattern!(concat!(
    r"(?i:\b(?:answer|ans\.?|go(?:ing)? with|(?:I|we)(?:['’](?:ll|d)| will| would)? (?:choose|pick|select|say)|my (?:choice|pick) is",
    r"|I (?:think|believe) it(?:['’]s| is))[ *-]+)((?i:option |choice )?[*(\[]*[A-Z](?-u:\b))",
));
/// Words that make a following "answer:" announce no answer, as in "To check this answer:".
static ABOUT_AN_ANSWER: Pattern = pattern!(
    r"(?i)\b(?:this|that|your|(?:check|verif|find|get|confirm|calculat|determin|explain|reach|format|at)\w* (?:the|our|my|an)(?: final| correct)?) $"
);
static SUPPOSITION: Pattern = pattern!(r"(?i)\b(?:if|had|otherwise|suppose)\b");
/// Words that show that the following answer is hypothetical, disbelieved, or someone else's.
static DOUBT: Pattern = pattern!(concat!(
    r"(?i)(?:(?:\b(?:if|whether|suppose|assume|thought|(?:people|students|some|many|might|may) (?:think|say|believe))",
    r"|(?:n['’]t|\bnot) (?:think|believe|true|the case))(?: that)? (?:the|this|our|my) (?:final |correct )?",
    r"|\b(?:wrong|incorrect|tempting|naive) )$",
));
static SENTENCE_END: Pattern = pattern!(
    r"(?:\.\.\.|…|[,—]) *(?i:no,? wait|wait,|sorry,|I mean,? )|[.!?]\s+(?:[\p{Lu}--O]|O[^r]|Or\B)|。"
);
/// Text after "Answer A" that makes the option the subject of a remark, as in "Answer A is too small".
static REMARK: Pattern = pattern!(r"^[)*]*(?::| (?:is|was|has|would|does|refers|describes)\b)");
static NUMBERED_LIST: Pattern = pattern!(r"^\s*\n\s*1[.)] ");
static LISTED_OPTIONS: Pattern = pattern!(r"^\s*\n(?:[-* \t]*\(?[A-Z][.)][^\n]*(?:\n|$)){2,}");

/// How an answer is marked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// A box, which holds nothing but the answer.
    Boxed,
    /// A box right after "not".
    DeniedBox,
    /// A box that is never closed.
    OpenBox,
    /// An `<answer>` tag, an `"answer"` key in JSON, `####`, or a last line that starts with `A:`.
    Tag,
    /// A phrase such as "the answer is".
    Phrase,
    /// The heading "Answer:", which may be followed by a worked solution and not just by the answer.
    Heading,
}

/// One place where a response announces its answer.
#[derive(Debug)]
pub struct Mark {
    /// The byte range from the start of the mark to the end of the answer's text.
    pub range: Range<usize>,
    /// The byte offset of the text after a phrase or heading. For a box or a tag, the start of the mark.
    pub start_of_text: usize,
    /// The text that the mark gives as the answer.
    pub text: String,
    pub form: Form,
}

fn tags(text: &str) -> Vec<Mark> {
    let mark = |found: regex::Captures| {
        let inside = found.iter().skip(1).flatten().next()?.as_str();
        // LaTeX in JSON is often not escaped, and \frac would then begin with a form feed.
        let unescaped = serde_json::from_str(inside)
            .ok()
            .filter(|text: &String| !text.contains(['\x08', '\x0c', '\t', '\r']));
        let inside = unescaped.unwrap_or_else(|| inside.replace('"', ""));
        let is_placeholder = inside.trim_matches(['.', '…', ' ', '\n']).is_empty();
        let range = found.get_match().range();
        let text = inside.trim().to_owned();
        (!is_placeholder).then_some(Mark { start_of_text: range.start, range, text, form: Form::Tag })
    };
    let all = [&TAGGED, &KEYED, &HASHES, &LAST_LINE].into_iter().flat_map(|tag| tag.captures_iter(text));
    all.filter_map(mark).collect()
}

/// The range and text of the sentence that begins at the byte offset `start`. The sentence ends with its
/// line, unless it is a multi-line formula or a list of options.
fn sentence(text: &str, start: usize) -> Option<(Range<usize>, String)> {
    if let Some(options) = LISTED_OPTIONS.find(&text[start..]) {
        let lines: Vec<&str> =
            options.as_str().trim().lines().map(|line| line.trim_matches(['-', '*', ' '])).collect();
        return Some((start..start + options.end(), lines.join(", ")));
    }
    let rest = Some(&text[start..]).filter(|rest| !NUMBERED_LIST.is_match(rest))?.trim_start();
    let near = &rest[..rest.floor_char_boundary(4000)];
    let opening = formulas(near).into_iter().next().filter(|formula| formula.outer.start == 0);
    let formula_end = opening.map_or(0, |formula| formula.outer.end);
    let line = &rest[..rest.find('\n').unwrap_or(rest.len()).max(formula_end)];
    let sentence = SENTENCE_END.find_at(line, formula_end).map_or(line, |end| &line[..end.start()]);
    let start = text.len() - rest.len();
    (!sentence.is_empty()).then(|| (start..start + sentence.len(), sentence.to_owned()))
}

fn phrases(text: &str, wants_option: bool) -> Vec<Mark> {
    let mut found: Vec<(Range<usize>, Form)> = Vec::new();
    for phrase in PHRASE.captures_iter(text) {
        let whole = phrase.get_match();
        let before = text_before(text, whole.start(), 200);
        let own_sentence = before.rsplit(['.', '\n', '?', '!']).next().unwrap_or_default();
        let is_heading = phrase.name("heading").is_some();
        let is_supposed = whole.as_str().contains("would") && SUPPOSITION.is_match(own_sentence);
        if !(is_supposed || DOUBT.is_match(before) || is_heading && ABOUT_AN_ANSWER.is_match(before)) {
            found.push((whole.range(), if is_heading { Form::Heading } else { Form::Phrase }));
        }
    }
    let is_denied = |at: usize| ["not ", "n't ", "never "].iter().any(|denial| text[..at].ends_with(denial));
    let is_remark =
        |pick: regex::Match| pick.as_str().starts_with(['a', 'A']) && REMARK.is_match(&text[pick.end()..]);
    let picks = PICK
        .captures_iter(text)
        .filter(|pick| wants_option && !is_denied(pick.get_match().start()) && !is_remark(pick.get_match()));
    found.extend(
        picks.filter_map(|pick| Some((pick.get_match().start()..pick.get(1)?.start(), Form::Phrase))),
    );
    found.sort_by_key(|(range, _)| range.start);
    let mark = |(phrase, form): (Range<usize>, Form)| {
        let (range, text) = sentence(text, phrase.end)?;
        Some(Mark { range: phrase.start..range.end, start_of_text: range.start, text, form })
    };
    found.drain(found.len().saturating_sub(MOST_PHRASES)..).filter_map(mark).collect()
}

/// A text's answer marks, in order. Where marks overlap, a tag wins over a box, and a box over a phrase.
pub fn find(text: &str, wants_option: bool, wants_list: bool) -> Vec<Mark> {
    let boxed = |boxes::Boxed { range, contents, is_denied }| {
        let form = match contents {
            None => Form::OpenBox,
            Some(_) if is_denied => Form::DeniedBox,
            Some(_) => Form::Boxed,
        };
        Mark { start_of_text: range.start, range, text: contents.unwrap_or_default(), form }
    };
    let overlaps = |a: &Mark, b: &Mark| a.range.start < b.range.end && b.range.start < a.range.end;
    let mut marks = tags(text);
    marks.sort_by_key(|mark| mark.range.start);
    marks.drain(..marks.len().saturating_sub(MOST_PHRASES));
    // Boxes and phrases inside a tag are dropped here, since the caller searches a tag's contents separately.
    for group in [boxes::find(text, wants_list).into_iter().map(boxed).collect(), phrases(text, wants_option)]
    {
        let apart: Vec<Mark> =
            group.into_iter().filter(|mark| marks.iter().all(|other| !overlaps(mark, other))).collect();
        marks.extend(apart);
    }
    marks.sort_by_key(|mark| mark.range.start);
    marks
}
