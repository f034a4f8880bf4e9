//! Parses the unit after a value: known units of measure under one canonical name, and other nouns such as
//! "eggs" or "decrease".

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use super::expression;
use super::notation::{is_currency, is_listed};
use crate::text::Pattern;

/// Each unit of measure's canonical name, followed by its other spellings. Spellings of one or two letters
/// are case-sensitive.
const MEASURES: &str = "
    metre meter m; centimetre centimeter cm; millimetre millimeter mm; kilometre kilometer km; nanometre nanometer nm;
    decimetre decimeter dm; micrometre micrometer micron μm µm; inch in; foot feet ft; yard yd; mile mi;
    gram gramme g; kilogram kilo kg; milligram mg; tonne ton; ounce oz; pound lb lbs £ gbp;
    litre liter l L; millilitre milliliter ml mL cc; gallon gal; quart qt; pint; acre; hectare ha;
    second sec s; millisecond ms; nanosecond ns; minute min; hour hr h; day; week wk; month; year yr;
    dollar $ usd buck; cent ¢; euro € eur; yen ¥ jpy; rupee ₹ Rs inr; degree deg °; radian rad;
    newton N; joule J; kilojoule kJ; megajoule MJ; kilonewton kN; watt W; milliwatt mW; gigawatt GW;
    kilowatt kW; megawatt MW; kwh; volt V; millivolt mV; kilovolt kV;
    ampere amp; milliampere mA; ohm Ω; pascal Pa; kilopascal kpa; megapascal mpa; atmosphere atm; psi;
    hertz Hz; kilohertz khz; megahertz mhz; gigahertz ghz; electronvolt eV; kev; mev; gev; mole mol;
    millimole mmol; millimolar mM; microgram μg µg mcg; microsecond μs µs;
    calorie cal; kilocalorie kcal; decibel dB; bit; byte; kilobit Kb kb; megabit Mb; gigabit Gb; kilobyte KB kB; megabyte MB; gigabyte GB; terabyte TB;
    celsius centigrade C; fahrenheit F; kelvin K; mph; kph kmh kmph; rpm; am AM; pm PM; BC bce; AD CE";
/// Words that may follow a value but say nothing about its unit.
const FILLERS: &str = "total altogether overall left remaining now only away long wide tall high deep old apart \
    more respectively approximately exactly each unit the st nd rd th";
/// Words that end a unit: the text after them is the rest of the sentence.
const ENDINGS: &str = "of for in to at on by as is it so if and after before since because from with that which when \
    than are was were will would has have had he she they we";
/// Words that change the meaning of the value before them, so a text with one of them is not a unit.
const QUALIFIERS: &str = "or not plus minus factorial hundred least most above below january february march april june \
    july august september october november december";
/// Short nouns and abbreviations that look like products of variables.
const COUNTED: &str = "pcs pts ppl tsp tbsp bpm ppm dvds cds tvs cab cabs dad dads add fly spy try gym";

static TOKEN: Pattern = pattern!(
    r"^[ .(),*-]*(?:\\text\{(?<typeset>[^{}]*)\}|\^ ?\{?(?<power>-?[0-9])\}?|\\cdot|\\times|(?<word>[°/\p{Sc}]|[\p{L}\p{M}'’]+)|$)"
);
static DOTTED: Pattern = pattern!(r"\b([a-zA-Z])\.([a-zA-Z])\b(?:\.([a-zA-Z])\b)?");
static SPELLINGS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let spellings = |line: &'static str| {
        let name = line.split_whitespace().next().unwrap_or_default();
        line.split_whitespace().map(move |spelling| (spelling, name))
    };
    MEASURES.split(';').flat_map(spellings).collect()
});

fn singular(word: &str) -> String {
    match word.strip_suffix('s').filter(|stem| stem.len() > 1 && !stem.ends_with('s')) {
        Some(stem) if stem.ends_with("che") || stem.ends_with("xe") || stem.ends_with("sse") => {
            stem[..stem.len() - 1].into()
        }
        Some(stem) => stem.strip_suffix("ie").map_or(stem.to_owned(), |stem| format!("{stem}y")),
        None => word.strip_suffix("ie").map_or(word.to_owned(), |stem| format!("{stem}y")),
    }
}

/// The canonical name of the unit of measure that a word or a sign spells.
pub fn measure(word: &str) -> Option<&'static str> {
    let lower = word.to_lowercase();
    let others = [Some(lower.as_str()), lower.strip_suffix('s'), lower.strip_suffix("es")];
    let others = others.into_iter().flatten().filter(|other| word.len() > 2 && other.len() > 1);
    let is_plural_of_symbol =
        |other: &&str| other.len() == 2 && !["hr", "kg", "km", "cm", "yr", "wk", "yd"].contains(other);
    let mut spellings = std::iter::once(word).chain(others.filter(|other| !is_plural_of_symbol(other)));
    spellings.find_map(|word| SPELLINGS.get(word).copied())
}

/// What a value is measured in or counts. It is empty if only words such as "in total" follow the value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unit {
    /// Each measure with its exponent.
    measures: BTreeMap<&'static str, i32>,
    nouns: BTreeSet<String>,
}

enum Token<'a> {
    Word { word: &'a str, is_typeset: bool },
    Power(i32),
}

fn tokens<'a>(mut text: &'a str, is_typeset: bool, all: &mut Vec<Token<'a>>) -> Option<()> {
    while !text.is_empty() {
        let found = TOKEN.captures(text)?;
        text = &text[found.get_match().end()..];
        if let Some(typeset) = found.name("typeset") {
            tokens(typeset.as_str(), true, all)?;
        }
        all.extend(found.name("power").and_then(|power| power.as_str().parse().ok()).map(Token::Power));
        all.extend(found.name("word").map(|word| Token::Word { word: word.as_str(), is_typeset }));
    }
    Some(())
}

impl Unit {
    /// Parses the tidied text that follows a value. `None` if the text has variables, or words that change
    /// the value.
    pub fn parse(text: &str) -> Option<Self> {
        let (text, mut all) = (DOTTED.replace_all(text, "$1$2$3"), Vec::new());
        tokens(&text, false, &mut all)?;
        let is_attached = text.starts_with(|c: char| c.is_ascii_alphabetic() || "(-*".contains(c));
        let (mut unit, mut last) = (Self::default(), None);
        // The exponent of the next measure, and whether the unit has ended.
        let (mut exponent, mut has_ended) = (1, false);
        for (at, token) in all.iter().enumerate() {
            let (word, is_typeset) = match *token {
                Token::Word { word, is_typeset } => (word, is_typeset),
                Token::Power(power) => {
                    unit.raise(last?, power);
                    continue;
                }
            };
            let lower = word.to_lowercase();
            let is_followed = matches!(all.get(at + 1), Some(Token::Word { word, .. }) if *word != "/");
            match lower.as_str() {
                _ if is_listed(QUALIFIERS, &lower) || expression::is_name(word) || word == "May" => {
                    return None;
                }
                _ if has_ended => {}
                "/" | "per" | "every" => exponent = -1,
                "a" | "an" | "each" if is_followed && at > 0 => exponent = -1,
                "square" | "sq" if is_followed => exponent *= 2,
                "cubic" | "cu" if is_followed => exponent *= 3,
                "squared" => unit.raise(last?, 2),
                "cubed" => unit.raise(last?, 3),
                // One letter right after a digit is a variable, as in 2m.
                _ if at == 0 && is_attached && word.len() == 1 => return None,
                _ if is_listed(ENDINGS, &lower) && (lower != "in" || is_followed) => {
                    has_ended = true;
                    (at > 0 || !is_attached).then_some(())?;
                }
                _ if is_listed(FILLERS, &singular(&lower)) || is_listed(FILLERS, &lower) => last = Some(""),
                _ => {
                    last = Some(unit.add(word, is_typeset, exponent)?);
                    exponent = exponent.signum();
                }
            }
        }
        (!all.is_empty() || text.trim().is_empty()).then_some(unit)
    }

    /// Adds a word to the unit. Returns the name of the word's measure, an empty name for a noun, or `None`
    /// if the word cannot be part of a unit.
    fn add(&mut self, word: &str, is_typeset: bool, exponent: i32) -> Option<&'static str> {
        let lower = word.to_lowercase();
        let mut add = |name: &'static str, exponent: i32| self.measures.insert(name, exponent);
        match measure(word) {
            Some(speed @ ("mph" | "kph")) => {
                add(if speed == "mph" { "mile" } else { "kilometre" }, 1);
                add("hour", -1);
            }
            // 25° equals both 25 °C and 25 °F, which differ from each other.
            Some(scale @ ("celsius" | "fahrenheit" | "kelvin")) => {
                add("degree", exponent);
                self.nouns.insert(scale.to_owned());
            }
            Some(name) => {
                add(name, exponent);
                return Some(name);
            }
            None if is_typeset && word.len() <= 3 || word.chars().all(is_currency) => {
                self.nouns.insert(word.to_owned());
            }
            None if is_typeset || expression::is_word(word) || is_listed(COUNTED, &lower) => {
                self.nouns.extend((exponent > 0).then(|| singular(&lower)));
            }
            None => return None,
        }
        Some("")
    }

    fn raise(&mut self, name: &str, power: i32) {
        if let Some(exponent) = self.measures.get_mut(name) {
            *exponent = exponent.saturating_mul(power);
        }
    }

    /// Whether the unit has neither a measure nor a noun.
    pub fn is_empty(&self) -> bool {
        self.measures.is_empty() && self.nouns.is_empty()
    }

    /// Whether the unit has a known measure with a positive exponent, and not only nouns.
    pub fn has_measure(&self) -> bool {
        self.measures.values().any(|&exponent| exponent > 0)
    }

    /// Whether two units conflict, so that their values cannot be equal. An absent unit conflicts with none.
    pub fn differs(&self, other: &Self) -> bool {
        if [self, other].iter().any(|unit| !unit.has_measure() && unit.nouns.is_empty()) {
            return false;
        }
        let above =
            |unit: &Self| Vec::from_iter(unit.measures.clone().into_iter().filter(|measure| measure.1 > 0));
        // A rate may be dropped on one side, since "18 dollars a day" answers a question about one day's
        // dollars. Lengths are the exception, since a speed is not a distance.
        let may_drop_rate =
            above(self).iter().all(|(name, _)| !name.ends_with("metre") && !["mile", "foot"].contains(name));
        let one_lacks_rate = [self, other].iter().any(|unit| above(unit).len() == unit.measures.len());
        let same_measures =
            self.measures == other.measures || may_drop_rate && one_lacks_rate && above(self) == above(other);
        !same_measures || !(self.nouns.is_subset(&other.nouns) || other.nouns.is_subset(&self.nouns))
    }
}
