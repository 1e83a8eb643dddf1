//! Any bytes as the body of a model file, under a true checksum. A model that loads must also run.
#![no_main]

use sha2::{Digest, Sha256};
use tailcast::model::{Model, Replay};
use tailcast::types::{Cpu, Timestamp, Window};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let file = [b"TAILCAST\x01\0\0\0", &Sha256::digest(body)[..], body].concat();
    let Ok(model) = Model::from_bytes(&file) else {
        return;
    };
    let seconds = model.window_seconds();
    let mut replay = Replay::new(model.into());
    for step in 0..3 {
        replay.observe(&Window {
            logged_seconds: seconds,
            cpu: Some(Cpu::new(0.5, 4.0, seconds)),
            ..Window::unknown(Timestamp::from_seconds(step * i64::from(seconds)), seconds)
        });
    }
});
