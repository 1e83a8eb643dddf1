//! Any bytes as a log whose format is to be recognised.
#![no_main]

use tailcast::pipeline::CounterSettings;

libfuzzer_sys::fuzz_target!(|log: &[u8]| tailcast_fuzz::count(&CounterSettings::default(), log));
