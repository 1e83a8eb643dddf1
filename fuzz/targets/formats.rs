//! A first line as a format string, and the rest as its log.
#![no_main]

use tailcast::pipeline::PipelineSettings;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let format = String::from_utf8_lossy(parts.next().unwrap());
    let settings = PipelineSettings {
        split_by: format.contains("$host").then(|| "$host".to_owned()),
        format: Some(format.into_owned()),
        ..PipelineSettings::default()
    };
    tailcast_fuzz::count(&settings, parts.next().unwrap_or_default());
});
