//! Access logs: their formats, prefixes and wrappers.

use super::*;

#[test]
fn a_latency_is_read_only_where_something_names_it() {
    for (tail, name, latency) in [
        ("", "common", None),
        (r#" "-" "curl""#, "combined", None),
        (
            r#" "-" "curl" "203.0.113.9""#,
            "combined with extra fields",
            None,
        ),
        (r#" "-" "curl" 0.250"#, "combined with extra fields", None),
        (r#" "-" "curl" 250000"#, "combined with extra fields", None),
        (
            r#" "-" "curl" 0.250 0.100 0.200"#,
            "combined with extra fields",
            None,
        ),
        (
            r#" "-" "curl" 0.250 -"#,
            "combined with timing",
            Some(250_000),
        ),
        (
            r#" "-" "curl" "-" 0.250 0.1 : 0.2"#,
            "combined with extra fields",
            None,
        ),
        (
            r#" "-" "curl" "-" 0.250 0.100, 0.150 ."#,
            "combined with timing",
            Some(250_000),
        ),
        (
            r#" "-" "curl" rt=0.250 uct="0.001" urt="0.249""#,
            "combined with extra fields",
            Some(250_000),
        ),
        (
            r#" "-" "curl" 89 0.250 [web-80] [] 10.0.0.5:80 59 0.249 200 52"#,
            "ingress-nginx",
            Some(250_000),
        ),
    ] {
        let line = format!("{HEAD}{tail}");
        let (request, format) = (only(None, &line), recognised(&line));
        assert_eq!(
            (format.name.as_str(), request.latency_micros),
            (name, latency),
            "{tail}"
        );
        assert_eq!((request.status, request.bytes), (200, Some(512)));
        let is_named = tail.contains("rt=") || name == "ingress-nginx";
        assert_eq!(format.notes.is_empty(), is_named, "{tail}");
    }
}

#[test]
fn what_syslog_and_container_runtimes_put_before_a_line_is_passed_over() {
    let json = r#"{"time":"2025-06-10T12:00:01+00:00","request":"GET /a HTTP/1.1","status":200,"bytes":512}"#;
    for prefix in [
        "Jun 10 12:00:01 web1 nginx[71]: ",
        "2025-06-10T12:00:01.5Z stdout F ",
        "example.com:443 ",
    ] {
        for line in [HEAD, json] {
            assert_eq!(only(None, &format!("{prefix}{line}")), only(None, HEAD));
        }
    }
}

#[test]
fn dockers_wrapper_is_taken_off() {
    let wrap = |line: &str| {
        format!(
            "{}\n",
            serde_json::json!({"log": format!("{line}\n"), "stream": "stdout"})
        )
    };
    let lines = ["starting", HEAD, r#"{"msec":1749556801.000,"uri":"/a"}"#];
    let found = read(None, lines.map(wrap).concat());
    assert_eq!((found.requests.len(), found.unparsed), (2, 1));
    assert_eq!(found, read(None, lines.join("\n")));
}

#[test]
fn json_keys_are_judged_by_name_and_value() {
    let expected = only(None, &format!(r#"{HEAD} "-" "curl" rt=0.250"#));
    for line in [
        r#"{"time_local":"10/Jun/2025:12:00:01 +0000","request":"GET /a HTTP/1.1","status":"200","body_bytes_sent":"512","request_time":"0.250"}"#,
        r#"{ "@timestamp": "2025-06-10T14:00:01+02:00", "method": "GET", "uri": "/a", "code": 200, "size": 512, "duration_ms": 250 }"#,
        r#"{"msec":1749556801.000,"upstream":{"status":502,"duration":9.000},"http":{"method":"GET","path":"/a"},"status":200,"bytes":512,"rt":0.250}"#,
        r#"{"time":"2025-06-10 12:00:01","request":"GET /a","status":200.0,"bytes":512.0,"request_time":2.5e-1}"#,
        r#"{"ts":1749556801000,"tags":["a]","b"],"req":"GET /a HTTP/2.0","urt":,"status":200,"bytes":900,"body_bytes_sent":512,"request_time":0.250}"#,
    ] {
        assert_eq!(only(None, line), expected, "{line}");
    }
    let unitless = r#"{"msec":1749556801.000,"uri":"/a","duration":250}"#;
    assert_eq!(only(None, unitless).latency_micros, None);
    assert!(recognised(unitless).notes[0].contains("unit"));
}

#[test]
fn a_format_is_taken_as_it_stands_in_a_configuration() {
    let line = format!("{HEAD} 0.250");
    for format in [
        r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent $request_time"#,
        "log_format main '$remote_addr - $remote_user [$time_local] ' # who\n  '\"$request\" $status $body_bytes_sent ${request_time}';",
        r#"main escape=json '$_ - - [$time_local] "$request" $status $bytes_sent $request_time'"#,
        r#"LogFormat "%h %l %u %{end}t \"%m %U%q %H\" %>s %b %T" timed"#,
    ] {
        let request = only(Some(format), &line);
        assert_eq!(
            (request.action.as_str(), request.latency_micros),
            ("GET /a", Some(250_000))
        );
        assert_eq!(request.end, Some(Timestamp::from_seconds(NOON + 1)));
    }
    let tabs = only(
        Some(r"time:$time_iso8601\turi:$uri\trt:$request_time"),
        "time:2025-06-10T12:00:01Z\turi:/a\trt:0.250",
    );
    assert_eq!((tabs.latency_micros, tabs.bytes), (Some(250_000), None));
}

#[test]
fn apache_stamps_the_start() {
    let request = only(
        Some(r#"%h %l %u %t "%r" %>s %b %D"#),
        &format!("{HEAD} 3000000"),
    );
    assert_eq!(request.end, Some(Timestamp::from_seconds(NOON + 4)));
}

#[test]
fn a_useless_format_is_refused_with_what_it_lacks() {
    for (format, split_by, message) in [
        ("$remote_addr $request", None, "no time"),
        ("$msec $status", None, "no request"),
        ("$msec\n$request", None, "line break"),
        ("combind", None, "unknown format"),
        ("combined", Some("$upstream_addr"), "has no $upstream_addr"),
        ("mysql-slow", Some("$host"), "needs an access log"),
    ] {
        let error = Parser::new(Some(format), split_by)
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn fields_added_to_a_running_log_are_noticed() {
    let (old, new) = (
        format!("{HEAD} \"-\" \"curl\"\n"),
        format!("{HEAD} \"-\" \"curl\" 0.250 0.249\n"),
    );
    let found = read(None, old.repeat(100) + &new.repeat(700) + &old.repeat(100));
    assert_eq!((found.requests.len(), found.unparsed), (900, 0));
    assert!(
        found.requests[650..800]
            .iter()
            .all(|request| request.latency_micros == Some(250_000))
    );
}
