//! Any bytes as the inside of a sealed batch. They are compressed here, to get past the checksum.
#![no_main]

use tailcast::store::batch::Batch;

libfuzzer_sys::fuzz_target!(|packed: &[u8]| {
    let sealed = [&[1], &zstd::bulk::compress(packed, 1).unwrap()[..]].concat();
    if let Ok(batch) = Batch::open(&sealed) {
        assert_eq!(Batch::open(&batch.seal()).unwrap(), batch);
    }
});
