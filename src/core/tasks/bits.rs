//! Chains whose information is known: one step reveals a bit of the answer, and one is noise.

use rand::RngExt;
use serde_json::{Value, json};

use super::Random;

/// The answer's first bit gains ln 2 at step 0, the coin of step 1 gains nothing, and the second
/// bit is never told.
pub fn row(random: &mut Random) -> Value {
    let [first, coin, second] = [(); 3].map(|()| u8::from(random.random_bool(0.5)));
    let name: Vec<String> =
        (0..7).map(|_| random.random_range(b'a'..=b'h')).map(|c| char::from(c).into()).collect();
    json!({
        "question": format!("Guess {}.", name.join(" ")),
        "answer": format!("{first} {second}"),
        "steps": [
            {"text": format!("First {first}."), "category": "bit"},
            {"text": format!("Coin {coin}."), "category": "noise"},
        ],
    })
}
