//! Extracts a response's final answer. The search depends on the kind of the gold answer, such as a number or
//! an option, but never on its value.

use super::marks::{self, Form, Mark};
use super::notation::{ascii, tidy};
use super::reading::{Extraction, Kind, Reader};
use super::{Leniency, compare, number, run_on};
use crate::text::Pattern;

/// How deep the search for a marked answer recurses, since a tag may hold a box or a phrase.
const MAX_DEPTH: usize = 2;

/// Special tokens, and text that is struck out.
static SPECIAL_TOKEN: Pattern = pattern!(r"<[|｜][^<>]{1,40}[|｜]>|~~[^~\n]+~~");
static RETRACTION: Pattern = pattern!(concat!(
    r"(?i)(?:^|[.!?\n—(]\s*)(?:(?:but|oh|hmm|sorry|wait|no|actually|however)\b[ ,.!-]*)*",
    r"(?:wait[ ,.!-]+no\b[,.!]|no[ ,.!-]+wait\b|oops\b|scratch that|correction:|my (?:mistake|bad)\b|I(?: have|['’]ve)? (?:made an? (?:\w+ )?(?:mistake|error)|miscalculated|misread|miscounted|was wrong))",
    r"|(?:^[\s.$*\])\\]*(?:\p{L}+\.\s+)?|\b(?:but|oh|hmm|sorry|wait|no|actually)\b[ ,.!-]+)(?:that|this)(?:['’]s| is| was) (?:wrong|incorrect|not right|not correct|a mistake|an error)\b",
));
/// Words of doubt after an answer. They retract the answer only if a [`NEW_CONCLUSION`] follows.
static SECOND_THOUGHT: Pattern = pattern!(concat!(
    r"(?i)\b(?:wait|hmm+|sorry|I mean|on second thought|on reflection|re-?(?:check|comput|calculat|count)\w*|double-check)\b|\bedit:",
    r"|\b(?:however|but|actually)\b[^\n]*\b(?:the correct \w+ is|should be|change (?:that|it|my \w+) to)\b",
));
/// A last sentence that gives a result.
static NEW_CONCLUSION: Pattern = pattern!(concat!(
    r"(?i)^\W*(?:so|thus|therefore|hence|that (?:makes|gives|leaves))\b|\b(?:sorry|I mean|wait),? \$?-?[0-9]",
    r"|\b(?:the correct \w+ is|should be|change (?:that|it|my \w+) to|is the better)\b",
));
/// Words that show that a text only verifies an answer or considers a hypothetical case.
static CHECK: Pattern = pattern!(
    r"(?i)\b(?:match\w*|checks out|confirm\w*|consistent|indeed|as (?:expected|required|given)|(?:is|['’]s) (?:correct|right)|if|would|unless)\b|✓"
);
static CONDITION: Pattern = pattern!(r"(?i)\bif\b[^.!?\n]*$");
static CORRECTION: Pattern = pattern!(
    r"(?i)\b(?:wrong|incorrect|mistake|error|actually|wait|correction|instead|oops|sorry|however|but|on second thought|reconsider\w*|final answer|correct answer)\b"
);

/// The answer within a gold field, which may hold a whole worked solution.
pub fn within_gold(field: &str) -> String {
    let field = field.trim();
    let marks = marks::find(field, false, false);
    let last = |forms: &[Form]| marks.iter().rfind(|mark| forms.contains(&mark.form));
    match last(&[Form::Boxed]).or_else(|| last(&[Form::Tag])) {
        Some(mark) => mark.text.clone(),
        None => match last(&[Form::Phrase, Form::Heading]) {
            Some(phrase) => phrase.text.trim_end_matches('.').trim().to_owned(),
            None => field.trim_start_matches('#').strip_prefix(' ').unwrap_or(field).trim().to_owned(),
        },
    }
}

impl Reader<'_> {
    fn marks(&self, text: &str) -> Vec<Mark> {
        marks::find(text, matches!(self.kind, Kind::Choice(_)), *self.kind == Kind::Other)
    }

    /// The answer that `mark` gives, if it is of the kind that the question calls for.
    fn read(&self, text: &str, mark: &Mark, depth: usize) -> Option<Extraction> {
        match mark.form {
            Form::OpenBox => Some(Extraction::Nothing),
            Form::Boxed => self.alone(&mark.text),
            Form::DeniedBox => Some(Extraction::Denied(mark.text.clone())),
            Form::Tag => {
                let inner = (depth < MAX_DEPTH).then(|| self.marked(&mark.text, depth + 1)).flatten();
                inner
                    .or_else(|| self.sentence(&mark.text).map(Extraction::into_stated))
                    .or_else(|| self.alone(&mark.text))
            }
            Form::Phrase => self.sentence(&mark.text),
            Form::Heading => match self.sentence(&mark.text) {
                // Working may follow the heading, as in "Answer: She has 16 eggs. So she makes $18."
                Some(Extraction::Mentioned(_)) | None
                    if matches!(self.kind, Kind::Number | Kind::Unknown) =>
                {
                    self.prose(&text[mark.start_of_text..]).map(Extraction::into_mentioned)
                }
                said => said,
            },
        }
    }

    /// Whether the `later` mark replaces the `earlier` mark's answer, instead of restating it or remarking on
    /// it.
    fn overrules(
        &self,
        text: &str,
        (later, said): (&Mark, &Extraction),
        (earlier, answer): (&Mark, &str),
    ) -> bool {
        let earlier_end = earlier.range.end.min(later.range.start);
        let is_corrected = CORRECTION.is_match(&text[earlier_end..later.start_of_text]);
        let is_same = |other: &str| compare::equal(answer, other, Leniency::default());
        match said {
            _ if !is_corrected && CONDITION.is_match(&text[earlier_end..later.range.start]) => false,
            Extraction::Denied(denied) => is_same(denied),
            Extraction::Stated(new) if earlier.form != Form::Phrase && earlier.form != Form::Heading => {
                let [unit, new_unit] = [answer, new].map(|answer| compare::unit_of(&tidy(answer)));
                let converts = unit.has_measure() && new_unit.has_measure() && unit.differs(&new_unit);
                let restates =
                    is_same(new) || compare::is_rounding_of(answer, new) || !is_corrected && converts;
                let is_remark = *self.kind != Kind::Boolean
                    && compare::is_prose(&tidy(new))
                    && (!is_corrected || !compare::is_prose(&tidy(answer)) && tidy(new).contains(' '));
                !restates && !is_remark
            }
            Extraction::Stated(new) => !compare::is_prose(&tidy(new)) || compare::is_prose(&tidy(answer)),
            Extraction::Mentioned(_) => is_corrected && !self.mentions(&later.text, answer),
            Extraction::Nothing => true,
        }
    }

    /// What the text's last answer mark says. A mark that only restates an earlier mark yields to that one,
    /// and the text after the mark may retract or revise its answer.
    fn marked(&self, text: &str, depth: usize) -> Option<Extraction> {
        let marks = self.marks(text);
        let mut readable = marks.iter().rev().filter_map(|mark| Some((mark, self.read(text, mark, depth)?)));
        let (mut mark, mut said) = readable.next()?;
        for (earlier, earlier_said) in readable {
            let is_final = !matches!(mark.form, Form::Phrase | Form::Heading | Form::DeniedBox);
            match earlier_said.answer() {
                Some(answer) if !is_final && !self.overrules(text, (mark, &said), (earlier, answer)) => {
                    (mark, said) = (earlier, earlier_said)
                }
                _ => break,
            }
        }
        let rest = &text[mark.range.end..];
        let after = match said {
            Extraction::Denied(_) => Some(rest),
            _ => RETRACTION.find(rest).map(|retraction| &rest[retraction.end()..]),
        };
        Some(match after {
            Some(after) if said.answer().is_some() => self.prose(after).unwrap_or(Extraction::Nothing),
            Some(after) => self.prose(after).unwrap_or(said),
            None => said.answer().and_then(|answer| self.revised(answer, rest)).unwrap_or(said),
        })
    }

    /// The new, unmarked answer in `rest`, the text after a marked `answer`, if `rest` expresses doubt and
    /// then reaches another conclusion.
    fn revised(&self, answer: &str, rest: &str) -> Option<Extraction> {
        let doubt = &rest[SECOND_THOUGHT.find(rest)?.start()..];
        let last = doubt.trim_end().trim_end_matches(['.', '!']).rsplit('\n').next()?.rsplit(". ").next()?;
        let is_new = NEW_CONCLUSION.is_match(last) && !CHECK.is_match(doubt) && !self.mentions(last, answer);
        self.prose(last).filter(|said| is_new && said.answer().is_some() && *self.kind != Kind::Other)
    }

    /// The byte offset at which a response that has already answered begins a new question, if it does.
    pub fn run_on(&self, response: &str) -> Option<usize> {
        run_on::find(response, self.question, |before, must_be_marked| {
            let before = ascii(before);
            let answers = |mark: &Mark| mark.form != Form::Heading && self.read(&before, mark, 0).is_some();
            self.marks(&before).iter().any(answers)
                || !must_be_marked && (self.marked(&before, 0).is_some() || self.prose(&before).is_some())
        })
    }

    /// The answer that a response gives. `stated` is an answer that the input supplies separately, and counts
    /// only if the response marks no answer itself.
    pub fn answer(&self, response: &str, stated: Option<&str>) -> Option<String> {
        let response = &response[..self.run_on(response).unwrap_or(response.len())];
        let text = ascii(&SPECIAL_TOKEN.replace_all(response, |token: &regex::Captures| {
            if token[0].ends_with("_of_box|>") { token[0].to_owned() } else { String::new() }
        }));
        let unmarked = || stated.map_or_else(|| self.prose(&text), |stated| self.alone(stated));
        // As a last resort, a final box or tag is the answer even if its contents are of the wrong kind.
        let is_enclosed = |mark: &Mark| matches!(mark.form, Form::Boxed | Form::Tag);
        let fallback = || Some(Extraction::Stated(self.marks(&text).pop().filter(is_enclosed)?.text));
        match self.marked(&text, 0).or_else(unmarked).or_else(fallback)? {
            Extraction::Stated(answer) | Extraction::Mentioned(answer) => Some(answer),
            Extraction::Denied(answer) => Some(format!("not {answer}")),
            Extraction::Nothing => None,
        }
        .filter(|answer| !answer.trim().is_empty())
    }
}

/// The answer within a gold field. If the answer is just a decimal, it is put in plain form: `$1,250.00`
/// becomes `1250`.
pub fn gold_answer(field: &str) -> String {
    number::plain(within_gold(field))
}
