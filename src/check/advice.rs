//! The lines that mend a server's logging.

use std::path::Path;

use crate::logs::Format;

const TIMING: &str = " $request_time $upstream_response_time";
const RELOAD: [&str; 2] = ["# Then:", "sudo nginx -t && sudo nginx -s reload"];

/// `given` is the format as the user set it. `last_field` ends the log's last line.
pub fn add_latency(
    log: &Path,
    format: &Format,
    given: Option<&str>,
    last_field: &[u8],
) -> Vec<String> {
    let layout = format.layout.as_deref().unwrap_or_default();
    let is_string = given.is_some_and(|given| given.contains(['$', '%']));
    let also_ours = "# Add the same to tailcast's format.";
    if layout.starts_with('{') {
        let mut fix = lines(&[
            "# nginx.conf, inside the braces of this log's log_format:",
            r#""request_time":$request_time,"#,
        ]);
        fix.extend(is_string.then(|| also_ours.into()));
        return then_reload(fix);
    }
    if given.is_some_and(|given| is_string && !given.contains('$')) {
        return lines(&[
            "# At the end of Apache's LogFormat, after a space:",
            "%D",
            also_ours,
        ]);
    }
    if let Some(known) = layout
        .strip_suffix("$_list")
        .filter(|_| is_seconds(last_field))
    {
        let format = toml::Value::from(format!("{known}$request_time"));
        let place = "# If the last number of a line is $request_time, in the service's table or as --format:";
        return vec![place.into(), format!("format = {format}")];
    }
    if !matches!(&*format.name, "common" | "combined") {
        let mut fix = lines(&[
            "# nginx.conf, at the end of this log's log_format, before the semicolon:",
            "' rt=$request_time'",
        ]);
        fix.extend(is_string.then(|| also_ours.into()));
        return then_reload(fix);
    }
    let mut fix = vec![
        "# nginx.conf, in the http block, in place of this log's access_log line:".into(),
        format!("log_format timed '{layout}{TIMING}';"),
        format!("access_log {} timed;", nginx_word(log)),
    ];
    fix.extend(given.map(|_| "# Remove tailcast's format, since this one is recognised.".into()));
    then_reload(fix)
}

fn is_seconds(field: &[u8]) -> bool {
    matches!(field, [_, .., b'.', _, _, _])
        && field.iter().all(|byte| b"0123456789.".contains(byte))
}

pub fn flush(log: &Path) -> Vec<String> {
    then_reload(vec![
        format!(
            "# nginx.conf, as the only options after the format in `access_log {}`:",
            nginx_word(log)
        ),
        "buffer=64k flush=1s".into(),
    ])
}

pub fn log_every_query() -> Vec<String> {
    lines(&[
        "# my.cnf, under [mysqld]:",
        "slow_query_log = 1",
        "long_query_time = 0",
        "min_examined_row_limit = 0",
        "# Or at once, for new connections:",
        "SET GLOBAL slow_query_log = 1, long_query_time = 0, min_examined_row_limit = 0;",
        "# That writes about 300 bytes a statement, so rotate the log. Percona Server and MariaDB can",
        "# sample it with log_slow_rate_limit = N; for MariaDB, give the service sampled_one_in = N.",
    ])
}

pub fn use_slow_log() -> Vec<String> {
    let mut fix = lines(&["# Follow the slow log instead, which has each statement's time."]);
    fix.extend(log_every_query());
    fix
}

fn then_reload(mut fix: Vec<String>) -> Vec<String> {
    fix.extend(lines(&RELOAD));
    fix
}

fn lines(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.to_owned()).collect()
}

/// nginx reads the escapes for quotes, backslashes and line ends that Rust writes.
fn nginx_word(path: &Path) -> String {
    match is_plain(&path.to_string_lossy()) {
        true => path.display().to_string(),
        false => format!("{path:?}"),
    }
}

pub fn shell_word(text: &str) -> String {
    match is_plain(text) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

fn is_plain(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
}
