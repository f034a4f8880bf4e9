//! One sequence's keys and values, in pages that sequences with a common prefix share.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::panel::{Format, PANEL};

/// The tokens in a page. A head's keys in a page are one panel, with an output for each token.
pub const PAGE_TOKENS: usize = PANEL;

/// Sixteen words that begin a cache line, so that no vector load spans two lines.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u32; 16]);

// SAFETY: a line is exactly its sixteen words, with no padding.
unsafe impl Zeroable for Line {}
// SAFETY: as above.
unsafe impl Pod for Line {}

/// The shape of a page. It holds each layer's key heads in turn: for each, the keys and then the values. The
/// values are panels with an input for each token.
#[derive(Clone, Copy)]
pub struct PageLayout {
    pub layers: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// `F32` or `Bf16`.
    pub format: Format,
}

impl PageLayout {
    pub(super) fn key_words(&self) -> usize {
        self.format.panel_words(self.head_dim)
    }

    /// The words of one head's keys and values.
    pub(super) fn head_words(&self) -> usize {
        self.key_words() + self.head_dim.div_ceil(PANEL) * self.format.panel_words(PAGE_TOKENS)
    }

    /// The size of a page.
    pub fn bytes(&self) -> usize {
        self.layers * self.kv_heads * self.head_words() * size_of::<u32>()
    }
}

/// The KV cache of one sequence. A clone shares every page, and a page is copied when one owner writes to it.
#[derive(Default)]
pub struct Pages {
    pages: Vec<Page>,
    length: usize,
    /// Pages that hold no tokens now. Their values are never used, as those after a sequence's end are not.
    spare: Vec<Page>,
}

type Page = Arc<Box<[Line]>>;

impl Clone for Pages {
    fn clone(&self) -> Self {
        Self { pages: self.pages.clone(), length: self.length, spare: Vec::new() }
    }
}

impl Pages {
    /// The number of tokens.
    pub fn length(&self) -> usize {
        self.length
    }

    /// Forgets all but the first `length` tokens.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
        self.pages.truncate(self.length.div_ceil(PAGE_TOKENS));
    }

    /// Like [`Self::truncate`], but it keeps the pages that no copy shares, for the tokens that come next. Fresh
    /// memory costs page faults, which only one thread would take while the others wait.
    pub fn truncate_for_reuse(&mut self, length: usize) {
        let unused = self.pages.drain(self.length.min(length).div_ceil(PAGE_TOKENS)..);
        self.spare.extend(unused.filter(|page| Arc::strong_count(page) == 1));
        self.truncate(length);
    }

    /// Adds room for `tokens` more tokens, whose keys and values attention then writes.
    pub fn grow(&mut self, layout: &PageLayout, tokens: usize) {
        self.length += tokens;
        let blank = || Arc::new(bytemuck::zeroed_slice_box(layout.bytes() / size_of::<Line>()));
        self.pages.resize_with(self.length.div_ceil(PAGE_TOKENS), || self.spare.pop().unwrap_or_else(blank));
    }

    /// The words of a page, or none if there is no such page.
    pub(super) fn page(&self, index: usize) -> &[u32] {
        self.pages.get(index).map_or(&[], |page| bytemuck::cast_slice(page))
    }

    /// The words of each page from `first` on, to write to.
    pub(super) fn pages_mut(&mut self, first: usize) -> impl Iterator<Item = &mut [u32]> {
        self.pages[first..].iter_mut().map(|page| bytemuck::cast_slice_mut(&mut Arc::make_mut(page)[..]))
    }
}
