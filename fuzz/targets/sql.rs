//! Any bytes as a statement in a slow log.
#![no_main]

use tailcast::pipeline::PipelineSettings;

const HEADER: &[u8] = b"# Time: 2026-01-01T00:00:00.000000Z\n# User@Host: a[a] @ localhost []  Id: 1\n\
    # Query_time: 0.001  Lock_time: 0.0 Rows_sent: 1  Rows_examined: 1\nSET timestamp=1767225600;\n";

libfuzzer_sys::fuzz_target!(|statement: &[u8]| {
    let settings = PipelineSettings {
        format: Some("mysql-slow".to_owned()),
        ..PipelineSettings::default()
    };
    tailcast_fuzz::count(&settings, &[HEADER, statement, b";\n"].concat());
});
