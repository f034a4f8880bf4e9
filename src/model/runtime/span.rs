//! The new tokens of several sequences, and their division into calls of the model.

/// New tokens for the sequence in one slot of a KV cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span<'a> {
    /// The slot.
    pub slot: usize,
    /// The token ids.
    pub tokens: &'a [u32],
}

/// The number of tokens with which two sequences both begin.
pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Divides spans, in order, into calls of at most `chunk` tokens. The calls are equally long, because a short
/// last one would still cost a full read of the weights.
pub fn in_chunks<'a>(spans: impl IntoIterator<Item = Span<'a>>, chunk: usize) -> Vec<Vec<Span<'a>>> {
    let spans = Vec::from_iter(spans);
    let total: usize = spans.iter().map(|span| span.tokens.len()).sum();
    let even = total.div_ceil(total.div_ceil(chunk).max(1));
    let (mut calls, mut placed) = (vec![Vec::new(); total.div_ceil(even.max(1))], 0);
    for Span { slot, mut tokens } in spans {
        while !tokens.is_empty() {
            let (now, later) = tokens.split_at(tokens.len().min(even - placed % even));
            calls[placed / even].push(Span { slot, tokens: now });
            placed += now.len();
            tokens = later;
        }
    }
    calls
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seven_tokens_in_chunks_of_five_make_calls_of_four_and_three() {
        let span = |slot, tokens| Span { slot, tokens };
        let calls = in_chunks([span(2, &[1]), span(0, &[]), span(1, &[2, 3, 4, 5, 6]), span(3, &[7])], 5);
        assert_eq!(calls, [[span(2, &[1]), span(1, &[2, 3, 4])], [span(1, &[5, 6]), span(3, &[7])]]);
        assert!(in_chunks([span(0, &[])], 5).is_empty());
    }
}
