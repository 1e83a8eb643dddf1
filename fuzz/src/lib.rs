//! What the fuzz targets share.

use tailcast::logs::Cursor;
use tailcast::pipeline::{Clock, Pipeline, PipelineSettings};
use tailcast::store::batch::Batch;
use tailcast::types::Flow;

/// Takes a log all the way to a sealed batch, which must open again, as must the saved counter.
pub fn count(settings: &PipelineSettings, log: &[u8]) {
    let Ok(mut counter) = Pipeline::new(settings) else {
        return;
    };
    counter.skip_quiet_windows();
    let mut cursor = Cursor::default();
    let consumed = counter.feed(&mut cursor, &log[..log.len() / 2], Flow::Open, None);
    counter.feed(&mut cursor, &log[consumed..], Flow::Ended, None);
    let mut restored = Pipeline::new(settings).unwrap();
    restored.restore(&counter.save()).unwrap();

    let mut batch = Batch::default();
    while let Some(counted) = counter.close_next(Clock::End) {
        batch.windows.push(counted.window);
        batch.backends.extend(counted.backends);
    }
    assert_eq!(Batch::open(&batch.seal()).unwrap(), batch);
}
