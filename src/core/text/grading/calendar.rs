//! Dates and times of day, which are equal in any of their usual spellings.

use crate::text::{Pattern, pattern};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

static DATE: Pattern = Pattern::new(|| {
    let day = "([0-9]{1,2})(?:st|nd|rd|th)?";
    pattern(&format!(r"^(?:the )?(?:{day} (?:of )?)?([a-z]{{3,9}})\.?(?: {day})?(?:,? ([0-9]{{4}}))?$"))
});
static ISO_DATE: Pattern = Pattern::new(|| pattern(r"^([0-9]{4})-([0-9]{2})-([0-9]{2})$"));
static TIME: Pattern = Pattern::new(|| pattern(r"^0?([0-9]{1,2})(?::([0-9]{2}))? ?([ap])\.?m\.?$"));

/// The canonical spelling of a tidied text that is a date or a time. An ambiguous date such as `05/02/2021`
/// gives `None`.
pub fn normal_form(text: &str) -> Option<String> {
    let text = text.to_lowercase();
    if let Some(time) = TIME.captures(&text) {
        return Some(format!(
            "{}:{} {}m",
            &time[1],
            time.get(2).map_or("00", |minutes| minutes.as_str()),
            &time[3]
        ));
    }
    if ISO_DATE.is_match(&text) {
        return Some(text);
    }
    let date = DATE.captures(&text)?;
    let month = 1 + MONTHS.iter().position(|month| month.starts_with(&date[2]))?;
    let day = date.get(1).xor(date.get(3))?.as_str();
    Some(format!("{}-{month:02}-{day:0>2}", date.get(4).map_or("", |year| year.as_str())))
}
