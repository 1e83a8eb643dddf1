//! The dashboard, in a real browser.

mod browser;

use std::fs::File;
use std::io::Write;

use serde_json::json;

use self::browser::Browser;
use crate::support::{Process, eventually, free_address, http_get, tailcast};

const CURVE: &str = "document.querySelector('.chart path.ink')?.getAttribute('d')";

fn start(directory: &std::path::Path, arguments: &[&str]) -> (Process, String) {
    let address = free_address();
    let process = Process::start(tailcast().current_dir(directory).args(arguments).args([
        "--state-dir",
        "state",
        "--listen",
        "127.0.0.1:0",
        "--http",
        &address,
    ]));
    eventually("the dashboard is served", 120, || http_get(&address, "/"));
    (process, address)
}

/// The chart must move without the page being loaded again, which would lose the mark.
fn see_a_chart_move(browser: &Browser) {
    browser.wait_until(CURVE);
    browser.evaluate(&format!("window.mark = {CURVE}"));
    browser.wait_until(&format!("window.mark && window.mark !== {CURVE}"));
}

#[test]
#[ignore = "needs Chromium"]
fn the_demo_moves_on_every_screen_and_says_when_it_has_stopped() {
    let directory = tempfile::tempdir().unwrap();
    let (mut demo, address) = start(directory.path(), &["demo"]);
    let browser = Browser::start();

    browser.open(&format!("http://{address}/"));
    see_a_chart_move(&browser);
    browser.type_into("input[name=find]", "nothing");
    browser.wait_for_text("No node matches");
    assert_eq!(browser.evaluate("document.activeElement.value"), "nothing");
    browser.click(".notice a");

    browser.click(".sources td a");
    browser.wait_for_text("Costliest templates");
    browser.wait_until("document.querySelector('.chart path.band')");
    see_a_chart_move(&browser);
    let node = browser.evaluate("location.pathname + location.search");
    browser.click(".tabs a:last-child");
    browser.wait_until(&format!("location.search.includes('minutes') && {CURVE}"));
    browser.click("header a[href=models]");
    browser.wait_until("document.title.startsWith('Models')");

    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.evaluate(background);
    browser.become_a_dark_phone();
    for page in ["/", node.as_str().unwrap(), "/models"] {
        browser.open(&format!("http://{address}{page}"));
        assert_ne!(browser.evaluate(background), light);
        let fits = "document.documentElement.scrollWidth <= innerWidth";
        assert_eq!(browser.evaluate(fits), true, "{page}");
    }
    assert_eq!(browser.console(), json!([]));

    assert_eq!(
        browser.evaluate("document.body.innerText.includes('not answering')"),
        false
    );
    demo.terminate();
    browser.wait_for_text("not answering");
}

#[test]
#[ignore = "needs Chromium"]
fn markup_in_a_url_or_a_name_is_shown_as_text_behind_a_token() {
    const NODE: &str = "<script>alert(1)</script>\"&";
    const PATH: &str = "/<script>alert";
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("token"), "sesame\n").unwrap();
    let mut log = File::create(directory.path().join("access.log")).unwrap();
    // The host's own CPU may be too busy to learn a cost from.
    let mut cpu = File::create(directory.path().join("cpu.csv")).unwrap();
    writeln!(cpu, "timestamp,cpu").unwrap();
    let mut second = jiff::Timestamp::now().as_second() - 100;
    let mut serve_until_now = || {
        while second <= jiff::Timestamp::now().as_second() {
            let time = jiff::Timestamp::from_second(second)
                .unwrap()
                .strftime("%d/%b/%Y:%H:%M:%S +0000");
            let line = format!(
                "127.0.0.1 - - [{time}] \"GET {PATH} HTTP/1.1\" 200 1 \"-\" \"-\" 0.010 0.010\n"
            );
            let requests = 1 + (second * 7 % 19) as usize;
            writeln!(cpu, "{second},{}", requests as f64 / 50.0).unwrap();
            log.write_all(line.repeat(requests).as_bytes()).unwrap();
            second += 1;
        }
    };
    serve_until_now();
    let run = [
        "run",
        "access.log",
        "--from-start",
        "--cpu",
        "csv:cpu.csv",
        "--node",
        NODE,
        "--route",
        PATH,
        "--token-file",
        "token",
    ];
    let (_run, address) = start(directory.path(), &run);
    let browser = Browser::start();

    browser.open(&format!("http://anyone:sesame@{address}/"));
    browser.click(".sources td a");
    browser.wait_until(&format!(
        "document.querySelector('h1')?.innerText === {}",
        json!(NODE)
    ));
    let shown = format!("document.querySelector('td code')?.innerText === 'GET {PATH}'");
    eventually("the template is listed", 120, || {
        serve_until_now();
        (browser.evaluate(&shown) == true).then_some(())
    });

    assert_eq!(browser.evaluate("document.scripts.length"), 1);
    assert_eq!(browser.console(), json!([]));
}
