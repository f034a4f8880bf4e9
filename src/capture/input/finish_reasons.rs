//! The finish reasons that servers and harnesses report, and which of them mean a truncated response.

/// The finish reasons of a response that was cut off before the model ended it.
const CUT_OFF: &str = "length max_tokens max_output_tokens max_new_tokens model_length model_context_window_exceeded \
    content_filter safety recitation incomplete abort aborted error timeout pause_turn";

/// The finish reasons of a response that the model ended itself.
const FINISHED: &str = "stop end_turn stop_sequence eos eos_token completed complete finished refusal";

/// Whether a reason for stopping means that the response was cut off; `None` for one that is not known.
pub fn was_cut_off(reason: &str) -> Option<bool> {
    // Python prints a member of an enumeration as `FinishReason.MAX_TOKENS`.
    let reason = reason.trim().rsplit('.').next()?;
    let is_among = |reasons: &str| reasons.split(' ').any(|known| known.eq_ignore_ascii_case(reason));
    is_among(CUT_OFF).then_some(true).or(is_among(FINISHED).then_some(false))
}
