//! Prometheus as input, against a stand-in that records what it is asked.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use crate::support::failure;
use crate::support::fleet::Site;

/// Gives every request one reply. Returns its URL, and the heads of the requests.
fn stand_in(status: &'static str, body: &'static str) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (heads, received) = channel();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            _ = heads.send(Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n"));
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}",
                body.len()
            );
            _ = write!(&stream, "{head}\r\n\r\n{body}");
        }
    });
    (url, received)
}

#[test]
fn a_token_comes_from_its_file_and_a_query_stays_one_parameter() {
    let site = Site::new("");
    fs::write(site.path("token"), "hunter2\n").unwrap();
    let (url, heads) = stand_in("401 Unauthorized", "");
    let command = format!("forecast --series {url}/prom/ --query a&step=1#b --token-file token");

    let message = failure(&mut site.run(&command), 1);

    assert!(
        message.contains("check --token-file") && !message.contains("hunter2"),
        "{message}"
    );
    let head = heads.recv().unwrap();
    assert!(
        head.starts_with("GET /prom/api/v1/query_range?query=a%26step%3D1%23b&"),
        "{head}"
    );
    assert!(head.contains("authorization: Bearer hunter2"), "{head}");
}

#[test]
fn what_is_no_series_is_refused_with_the_cause() {
    let site = Site::new("");
    let two = r#"{"data":{"result":[{"metric":{"pod":"a\u001b"}},{"metric":{"pod":"b"}}]}}"#;
    for (status, body, cause) in [
        (
            "200 OK",
            two,
            "2 series; choose one by its labels, or add them up with sum(…):\n  {pod=\"a\\u{1b}\"}\n  {pod=\"b\"}",
        ),
        ("200 OK", r#"{"data":{"result":[]}}"#, "gives nothing from"),
        ("200 OK", "<html>", "not as Prometheus does"),
        ("302 Found\r\nLocation: /login", "", "302 Found"),
        (
            "400 Bad Request",
            r#"{"error":"1:3: parse error"}"#,
            "1:3: parse error",
        ),
    ] {
        let (url, _heads) = stand_in(status, body);
        let message = failure(
            &mut site.run(&format!("backtest --series {url} --query up")),
            1,
        );
        assert!(
            message.contains(cause) && message.contains(&url),
            "{message}"
        );
    }
    let (url, _heads) = stand_in("200 OK", "");
    assert!(
        failure(&mut site.run(&format!("backtest --series {url}")), 1).contains("needs --query")
    );
    assert!(failure(&mut site.run("backtest --series cpu.csv --query up"), 1).contains("http://"));
}
