//! What five weeks of a busy node cost on disk, and how long they take to export.

use std::time::Instant;

use anyhow::Result;
use tailcast::daemon::{block_on, now};

use crate::support::fleet::{Site, Traffic, fill_history};
use crate::support::stdout;

const DAY: i64 = 86_400;

pub fn measure() -> Result<()> {
    let (site, mut traffic, end) = (
        Site::new("training.enabled = false"),
        Traffic::busy(),
        now().floor(60),
    );
    let days =
        |from: i64, until: i64| end.plus_seconds(-from * DAY)..end.plus_seconds(-until * DAY);
    block_on(async {
        // Only the rollups of these days would be left, so they are made as minutes.
        fill_history(&site, &mut traffic, days(35, 2), 60).await;
        fill_history(&site, &mut traffic, days(2, 0), 1).await;
        let one_day = fill_history(&Site::new(""), &mut traffic, days(1, 0), 1).await;
        println!("one day, with its rollups: {:.1} MB", one_day as f64 / 1e6);
        Ok(())
    })?;
    println!(
        "five weeks: {:.1} MB",
        site.path("state/history.db").metadata()?.len() as f64 / 1e6
    );

    let _aggregator = site.start("");
    for flags in [
        "--since 1h",
        "--since 48h",
        "--minutes --since 84h",
        "--minutes",
    ] {
        let started = Instant::now();
        let rows = stdout(&mut site.run(&format!("history {} {flags}", site.address)))
            .lines()
            .count()
            - 1;
        println!(
            "history {flags}: {rows} rows in {:.2} s",
            started.elapsed().as_secs_f64()
        );
    }
    Ok(())
}
