//! Any bytes as a log whose format is to be recognised.
#![no_main]

use tailcast::pipeline::PipelineSettings;

libfuzzer_sys::fuzz_target!(|log: &[u8]| tailcast_fuzz::count(&PipelineSettings::default(), log));
