//! Chains with a known information gain: one step reveals a bit of the answer, and one step is noise.

use rand::RngExt;
use serde_json::{Value, json};

use super::Random;

/// Draws a chain whose answer is two random bits. Step 0 reveals the first bit and so gains ln 2 nats, step 1
/// is an unrelated coin toss and gains nothing, and the second bit is never revealed.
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
