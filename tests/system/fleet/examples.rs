use std::process::Command;

use serde_json::Value;

use crate::support::fleet::Site;
use crate::support::{Process, repository};

/// Runs an example against a real agent's predictions, in plaintext and then over TLS.
fn run_example(example: &str, is_complete: impl Fn(&str) -> bool) {
    for has_tls in [false, true] {
        let site = Site::new("");
        site.certify(&["aggregator localhost", "agent web-1", "subscriber scaler"]);
        let tls = |holder| {
            if has_tls {
                format!("--tls tls/{holder}")
            } else {
                String::new()
            }
        };
        site.log("web-1", []);
        let _aggregator = site.start(&tls("aggregator"));
        let _agent = Site::serve(&mut site.agent("web-1", &tls("agent-web-1")));

        let mut command = Command::new(repository(example));
        command
            .arg(&site.address)
            .args(has_tls.then(|| site.path("tls/subscriber-scaler")));
        let subscriber = Process::start(&mut command);

        crate::support::eventually("it prints forecasts", 60, || {
            is_complete(&subscriber.output()).then_some(())
        });
    }
}

#[test]
#[ignore = "needs Python with grpcio and grpcio-tools"]
fn the_python_example_prints_each_nodes_forecast_and_the_total() {
    run_example("examples/subscribe.py", |output| {
        ["web-1", "total"]
            .iter()
            .all(|source| output.contains(&format!("{source}/shop: cpu in 15 s")))
    });
}

#[test]
#[ignore = "needs grpcurl"]
fn the_grpcurl_example_receives_cpu_forecasts_through_reflection() {
    run_example("examples/subscribe.sh", |output| {
        let mut messages = serde_json::Deserializer::from_str(output)
            .into_iter::<Value>()
            .map_while(Result::ok);
        messages.any(|message| {
            message["node"] == "web-1" && message["forecasts"][0]["target"] == "TARGET_CPU"
        })
    });
}
