//! Headless Chromium, driven over WebDriver.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Process, eventually, free_address};

pub struct Browser {
    address: String,
    session: String,
    _driver: Process,
}

impl Browser {
    pub fn start() -> Self {
        let address = free_address();
        let port = address.rsplit(':').next().unwrap();
        let driver = Process::start(Command::new("chromedriver").arg(format!("--port={port}")));
        eventually("chromedriver listens", 60, || {
            TcpStream::connect(&address).ok()
        });
        // Chromium's sandbox does not start as root, which CI is.
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--window-size=1280,900",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let reply = send(
            &address,
            "POST /session",
            &json!({"capabilities": {"alwaysMatch": wanted}}),
        );
        let session = reply["sessionId"]
            .as_str()
            .unwrap_or_else(|| panic!("{reply}"))
            .to_owned();
        Self {
            address,
            session,
            _driver: driver,
        }
    }

    #[track_caller]
    fn command(&self, path: &str, body: Value) -> Value {
        let reply = send(
            &self.address,
            &format!("POST /session/{}/{path}", self.session),
            &body,
        );
        assert!(reply.get("error").is_none(), "{path} {body}: {reply}");
        reply
    }

    pub fn open(&self, url: &str) {
        self.command("url", json!({"url": url}));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command(
            "execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    #[track_caller]
    pub fn wait_until(&self, condition: &str) {
        eventually(condition, 90, || {
            (self.evaluate(&format!("Boolean({condition})")) == true).then_some(())
        });
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        self.wait_until(&format!(
            "document.body.innerText.includes({})",
            json!(text)
        ));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.command(&format!("element/{}/click", self.find(selector)), json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, text: &str) {
        self.command(
            &format!("element/{}/value", self.find(selector)),
            json!({"text": text}),
        );
    }

    #[track_caller]
    fn find(&self, selector: &str) -> String {
        self.wait_until(&format!("document.querySelector({})", json!(selector)));
        let found = self.command(
            "element",
            json!({"using": "css selector", "value": selector}),
        );
        let id = found.as_object().unwrap().values().next().unwrap();
        id.as_str().unwrap().to_owned()
    }

    /// From here on, a narrow screen that prefers dark colours.
    pub fn become_a_dark_phone(&self) {
        let emulate = |what: &str, how| {
            self.command(
                "goog/cdp/execute",
                json!({"cmd": format!("Emulation.{what}"), "params": how}),
            )
        };
        emulate(
            "setDeviceMetricsOverride",
            json!({"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": false}),
        );
        emulate(
            "setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}),
        );
    }

    /// What the console got since the last call, failed loads and refusals by policy included.
    pub fn console(&self) -> Value {
        self.command("se/log", json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        send(
            &self.address,
            &format!("DELETE /session/{}", self.session),
            &json!({}),
        );
    }
}

fn send(address: &str, request: &str, body: &Value) -> Value {
    let mut stream = TcpStream::connect(address).unwrap();
    let body = body.to_string();
    let head = format!(
        "{request} HTTP/1.1\r\nHost: {address}\r\nContent-Length: {}",
        body.len()
    );
    stream
        .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
        .unwrap();
    let mut reply = BufReader::new(stream);
    (&mut reply)
        .lines()
        .find(|line| line.as_ref().unwrap().is_empty());
    Value::deserialize(&mut serde_json::Deserializer::from_reader(reply)).unwrap()["value"].take()
}
