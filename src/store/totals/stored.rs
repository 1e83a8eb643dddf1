//! A group's totals by the minute and by the quarter of an hour, in pages.

use std::ops::Range;

use anyhow::Result;

use super::documents::GroupDocuments;
use super::page::{Origin, TotalsPage};
use crate::types::{QUARTER_SECONDS, ROLLUP_SECONDS, Timestamp, Total};

/// Two weeks and a day, so that last week's busiest minute can be set beside the week's before.
pub const MINUTES_KEPT_SECONDS: i64 = 15 * 86_400;
/// A year and a month, so that a yearly peak is still there when the next one nears.
pub const QUARTERS_KEPT_SECONDS: i64 = 400 * 86_400;

/// How totals of one width are paged. The newest page is rewritten each minute, so pages are short.
#[derive(Clone, Copy)]
struct Paging {
    step_seconds: u32,
    page_seconds: u32,
    kept_seconds: i64,
}

const MINUTES: Paging = Paging {
    step_seconds: ROLLUP_SECONDS,
    page_seconds: 2 * 3600,
    kept_seconds: MINUTES_KEPT_SECONDS,
};
const QUARTERS: Paging = Paging {
    step_seconds: QUARTER_SECONDS,
    page_seconds: 2 * 86_400,
    kept_seconds: QUARTERS_KEPT_SECONDS,
};

impl Paging {
    fn name(self, within: Timestamp) -> String {
        let start = within.floor(self.page_seconds).seconds();
        format!("totals-{}-{start}", self.step_seconds)
    }

    /// `None` for the name of another kind of document.
    fn span(self, name: &str) -> Option<Range<Timestamp>> {
        let start = name.strip_prefix(&format!("totals-{}-", self.step_seconds))?;
        let start = Timestamp::from_seconds(start.parse().ok()?);
        Some(start..start.plus_seconds(self.page_seconds.into()))
    }

    fn is_kept(self, within: Timestamp, now: Timestamp) -> bool {
        let start = within.floor(self.page_seconds);
        start.plus_seconds(i64::from(self.page_seconds) + self.kept_seconds) > now
    }

    fn pages(self, totals: &[Total]) -> Vec<&[Total]> {
        let page = |total: &Total| total.start.floor(self.page_seconds);
        totals.chunk_by(|a, b| page(a) == page(b)).collect()
    }
}

/// The stored totals of one group. Every write is safe to repeat, and replicas may race.
pub struct StoredTotals<'a>(pub &'a GroupDocuments);

impl StoredTotals<'_> {
    /// The minutes that start in the range, oldest first.
    pub async fn minutes(&self, range: Range<Timestamp>) -> Result<Vec<Total>> {
        self.read(MINUTES, range).await
    }

    /// The same for quarters of an hour. The last may not be over yet.
    pub async fn quarters(&self, range: Range<Timestamp>) -> Result<Vec<Total>> {
        self.read(QUARTERS, range).await
    }

    async fn read(&self, paging: Paging, range: Range<Timestamp>) -> Result<Vec<Total>> {
        let names = self.0.names().await?;
        let mut pages = Vec::from_iter(names.iter().filter_map(|name| paging.span(name)));
        pages.retain(|page| page.start < range.end && page.end > range.start);
        pages.sort_by_key(|page| page.start);
        let mut totals = Vec::new();
        for span in pages {
            let page: Option<TotalsPage> = self.0.load(&paging.name(span.start)).await?;
            totals.extend(page.unwrap_or_default().blended());
        }
        totals.retain(|total| range.contains(&total.start));
        Ok(totals)
    }

    /// Keeps sorted minutes that were summed from the nodes' history, where they know more than
    /// the stored ones. Returns the complete totals that are new or changed.
    pub async fn measure(&self, minutes: &[Total], now: Timestamp) -> Result<Vec<Total>> {
        let mut news = Vec::new();
        for minutes in QUARTERS.pages(minutes) {
            news.extend(self.write(Origin::Measured, minutes, now).await?);
        }
        Ok(news)
    }

    /// Keeps sorted totals of any width that do not overlap, in place of earlier imports.
    pub async fn import(&self, totals: &[Total], now: Timestamp) -> Result<()> {
        let mut rest = totals;
        let mut from = Timestamp::MIN;
        while let Some(first) = rest.first() {
            from = from.max(first.start.floor(QUARTERS.page_seconds));
            let until = from.plus_seconds(QUARTERS.page_seconds.into());
            let within = &rest[..rest.partition_point(|total| total.start < until)];
            let minutes = as_minutes(within, from..until.min(now));
            self.write(Origin::Imported, &minutes, now).await?;
            rest = &rest[rest.partition_point(|total| total.end() <= until)..];
            from = until;
        }
        Ok(())
    }

    /// The minutes lie in one page of quarters.
    async fn write(&self, origin: Origin, minutes: &[Total], now: Timestamp) -> Result<Vec<Total>> {
        let Some(first) = minutes.first().filter(|m| QUARTERS.is_kept(m.start, now)) else {
            return Ok(Vec::new());
        };
        let (mut news, mut recent, mut old) = (Vec::new(), Vec::new(), Vec::new());
        for minutes in MINUTES.pages(minutes) {
            if !MINUTES.is_kept(minutes[0].start, now) {
                old.extend(Total::roll_up(minutes, QUARTER_SECONDS));
                continue;
            }
            let merge = |page: &mut TotalsPage| {
                let news = page.merge(origin, minutes);
                (news, Total::roll_up(page.of(origin), QUARTER_SECONDS))
            };
            let merged = self.0.amend(&MINUTES.name(minutes[0].start), merge).await?;
            news.extend(merged.0);
            recent.extend(merged.1);
        }
        let merge = |page: &mut TotalsPage| {
            page.put(origin, &recent, |new, _| new);
            page.merge(origin, &old)
        };
        news.extend(self.0.amend(&QUARTERS.name(first.start), merge).await?);
        Ok(news)
    }

    /// Removes the pages that are past their time, and says whether any is left.
    pub async fn expire(&self, now: Timestamp) -> Result<bool> {
        let mut is_any_left = false;
        for name in self.0.names().await? {
            for paging in [MINUTES, QUARTERS] {
                match paging.span(&name) {
                    Some(span) if paging.is_kept(span.start, now) => is_any_left = true,
                    Some(_) => self.0.remove(&name).await?,
                    None => {}
                }
            }
        }
        Ok(is_any_left)
    }
}

/// Cuts what lies in the range at each minute's end, and averages the parts of each minute.
fn as_minutes(totals: &[Total], range: Range<Timestamp>) -> Vec<Total> {
    let mut parts = Vec::new();
    for total in totals {
        let known_share = f64::from(total.known_seconds) / f64::from(total.seconds);
        let span = total.start.max(range.start)..total.end().min(range.end);
        for (start, seconds) in Timestamp::cut(span, ROLLUP_SECONDS) {
            parts.push(Total {
                start,
                seconds,
                known_seconds: (f64::from(seconds) * known_share).ceil() as u32,
                ..*total
            });
        }
    }
    Total::roll_up(&parts, ROLLUP_SECONDS)
}
