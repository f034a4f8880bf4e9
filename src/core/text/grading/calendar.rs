//! Dates and times of day, which are equal in any of their usual spellings.

use crate::text::{Pattern, pattern};

/// The months' names in order, as the alternatives of a pattern.
pub const MONTHS: &str =
    "January|February|March|April|May|June|July|August|September|October|November|December";

static DATE: Pattern = Pattern::new(|| {
    let day = "([0-9]{1,2})(?:st|nd|rd|th)?";
    pattern(&format!(r"^(?:the )?(?:{day} (?:of )?)?([a-z]{{3,9}})\.?(?: {day})?(?:,? ([0-9]{{4}}))?$"))
});
static ISO_DATE: Pattern = pattern!(r"^([0-9]{4})-([0-9]{2})-([0-9]{2})$");
static TIME: Pattern = pattern!(r"^0?([0-9]{1,2})(?::([0-9]{2}))? ?([ap])\.?m\.?$");

/// The canonical spelling of a tidied text that is a date or a time. An ambiguous date such as `05/02/2021`
/// gives `None`.
pub fn normal_form(text: &str) -> Option<String> {
    let text = text.to_lowercase();
    if let Some(time) = TIME.captures(&text) {
        let minutes = time.get(2).map_or("00", |minutes| minutes.as_str());
        return Some(format!("{}:{minutes} {}m", &time[1], &time[3]));
    }
    if ISO_DATE.is_match(&text) {
        return Some(text);
    }
    let date = DATE.captures(&text)?;
    let month = 1 + MONTHS.split('|').position(|month| month.to_lowercase().starts_with(&date[2]))?;
    let day = date.get(1).xor(date.get(3))?.as_str();
    Some(format!("{}-{month:02}-{day:0>2}", date.get(4).map_or("", |year| year.as_str())))
}
