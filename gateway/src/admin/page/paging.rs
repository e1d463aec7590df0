//! One page of a table's rows.

use std::ops::Range;

use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Page<Row> {
    /// The rows of all pages.
    matches: usize,
    /// The page that was asked for, or else the last.
    page: usize,
    page_size: usize,
    rows: Vec<Row>,
}

impl<Row> Page<Row> {
    /// `rows` is given the page's range, which lies within `0..matches`.
    pub fn new(
        matches: usize,
        asked_page: usize,
        page_size: usize,
        rows: impl FnOnce(Range<usize>) -> Vec<Row>,
    ) -> Self {
        let page = asked_page.min(matches.saturating_sub(1) / page_size);
        let rows = rows(page * page_size..matches.min((page + 1) * page_size));
        Self { matches, page, page_size, rows }
    }
}
