//! `control` on a fake machine with a scripted agent; `simulate`; `manual`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use tailcast::publish::Hub;
use tailcast::rpc::listener::{Audience, Listener};
use tailcast::rpc::{Address, server};
use tailcast::types::{Forecast, Prediction, Quantiles, State, Target};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::support::{
    Process, eventually, failure, free_address, json, metric, repository, stdout, tailcast,
};

/// Four CPUs, and a policy that parks three of them after one idle second.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        machine.put("sys/devices/system/cpu/online", "0-3");
        for cpu in 0..4 {
            let directory = format!("sys/devices/system/cpu/cpu{cpu}");
            machine.put(&format!("{directory}/online"), "1");
            machine.put(
                &format!("{directory}/topology/thread_siblings_list"),
                &cpu.to_string(),
            );
        }
        machine.put("proc/stat", "");
        machine.put("proc/sys/kernel/random/boot_id", "boot");
        machine.put(
            "tailcast.toml",
            "[control.policy]\nmin_cpus = 1\nhold_seconds = 1\nshrink_step = 1",
        );
        machine
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn put(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn online(&self) -> usize {
        let read =
            |cpu| fs::read_to_string(self.path(&format!("sys/devices/system/cpu/cpu{cpu}/online")));
        (0..4)
            .filter(|&cpu| read(cpu).unwrap().trim() != "0")
            .count()
    }

    #[track_caller]
    fn wait_for(&self, cpus: usize) {
        eventually(&format!("{cpus} CPUs are online"), 30, || {
            (self.online() == cpus).then_some(())
        });
    }

    fn control(&self, arguments: &str) -> Command {
        let places = "--config tailcast.toml --sysfs-root sys --procfs-root proc --state-dir state";
        let mut command = tailcast();
        command
            .current_dir(self.0.path())
            .args(["control", "--agent", "unix:agent.sock"]);
        command.args(places.split(' ')).args(arguments.split(' '));
        command
    }

    /// Publishes the load that it is sent as each service's forecast, until the sender is dropped.
    fn agent(&self, services: &'static [&str]) -> watch::Sender<Option<f64>> {
        let (sender, load) = watch::channel(Some(0.1));
        let (address, hub) = (Address::Unix(self.path("agent.sock")), Hub::default());
        let agent = async move {
            let listener = Listener::bind(&address, None, Audience::Subscribers).await?;
            tokio::spawn(server::serve(
                listener,
                server::routes(hub.clone(), 4).await?,
            ));
            while load.has_changed().is_ok() {
                if let Some(load) = *load.borrow() {
                    services
                        .iter()
                        .for_each(|service| hub.publish(prediction(service, load)));
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        };
        std::thread::spawn(|| tailcast::daemon::block_on(agent).unwrap());
        sender
    }
}

fn prediction(service: &str, peak: f64) -> Prediction {
    let now = tailcast::daemon::now();
    let mut prediction = Prediction {
        window_start: now.plus_seconds(-1),
        window_seconds: 1,
        expires: now.plus_seconds(3),
        state: State::Forecasting,
        ..Prediction::default()
    };
    (prediction.source.node, prediction.source.service) = ("web-1".into(), service.into());
    prediction.outlook.observed[Target::Cpu] = Some(0.1);
    prediction.outlook.forecasts.push(Forecast {
        target: Target::Cpu,
        horizon_seconds: 15,
        at: now.plus_seconds(14),
        quantiles: Quantiles::default(),
        peak: Some(peak),
    });
    prediction
}

#[test]
fn cores_follow_the_forecast_and_return_when_the_agent_hangs_or_dies() {
    let (machine, http) = (Machine::new(), free_address());
    let controller =
        Process::start(&mut machine.control(&format!("--lever hotplug --http {http}")));
    controller.wait_for_output("keeping full capacity", 30);
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(crate::support::http_get(&http, probe).unwrap(), "ok\n");
    }
    let agent = machine.agent(&["web"]);
    for (load, cpus) in [(Some(0.1), 1), (Some(2.0), 3), (None, 4), (Some(0.1), 1)] {
        agent.send(load).unwrap();
        machine.wait_for(cpus);
        eventually("the metrics agree", 30, || {
            metric(&http, "tailcast_control_cpus").filter(|&shown| shown == cpus as f64)
        });
    }
    assert!(controller.output().contains("stale"));
    drop(agent);
    machine.wait_for(4);
}

#[test]
fn every_way_of_ending_gives_the_cores_back() {
    let machine = Machine::new();
    let _agent = machine.agent(&["web"]);
    let parking = || {
        let controller = Process::start(&mut machine.control("--lever hotplug"));
        machine.wait_for(1);
        controller
    };
    for signal in [Signal::TERM, Signal::HUP] {
        let mut controller = parking();
        controller.signal(signal);
        eventually("it exits", 30, || (!controller.is_running()).then_some(()));
        assert!(controller.terminate().success());
        assert_eq!(machine.online(), 4);
    }

    parking().kill();
    assert_eq!(machine.online(), 1);
    stdout(&mut machine.control("--restore"));
    assert_eq!(machine.online(), 4);

    parking().kill();
    machine.put("tailcast.toml", "[control]\nlever = 1");
    assert!(failure(&mut machine.control("--lever hotplug"), 1).contains("unknown field `lever`"));
    assert_eq!(machine.online(), 4);
}

#[test]
fn it_stands_down_for_another_tool_and_says_so() {
    let (machine, http) = (Machine::new(), free_address());
    let _agent = machine.agent(&["web"]);
    let controller =
        Process::start(&mut machine.control(&format!("--lever hotplug --http {http}")));
    machine.wait_for(1);
    machine.put("sys/devices/system/cpu/cpu2/online", "1");
    controller.wait_for_output("something else changed", 30);
    machine.wait_for(4);
    assert_eq!(metric(&http, "tailcast_control_stood_down"), Some(1.0));
}

#[test]
fn a_dry_run_explains_itself_and_changes_nothing() {
    let machine = Machine::new();
    let _agent = machine.agent(&["db", "web"]);
    let undecided = Process::start(&mut machine.control("--dry-run"));
    undecided.wait_for_output("several services (db, web)", 30);
    let controller = Process::start(&mut machine.control("--dry-run --service web"));
    controller.wait_for_output(
        "CPUs 1, frequency 100%, peak 0.10 (shrinking: capacity has been spare",
        30,
    );
    assert!(controller.output().contains("has no cpufreq policy"));
    assert!(!undecided.output().contains("shrinking"));
    assert_eq!(machine.online(), 4);
    assert!(!machine.path("state").exists());
}

#[test]
fn control_refuses_to_start_without_a_working_lever() {
    let machine = Machine::new();
    assert!(failure(&mut machine.control("--json"), 1).contains("no lever"));
    assert!(failure(&mut machine.control("--lever frequency"), 1).contains("virtual machine"));
    machine.put("tailcast.toml", "[control.policy]\nmin_frequency = 60");
    assert!(failure(&mut machine.control("--lever hotplug"), 1).contains("min_frequency is 60"));
    std::fs::remove_dir_all(machine.path("sys")).unwrap();
    machine.put("tailcast.toml", "");
    assert!(failure(&mut machine.control("--dry-run"), 1).contains("tailcast simulate"));
}

fn simulate(series: &Path) -> Command {
    let mut command = tailcast();
    command.args(["simulate", "--series"]).arg(series);
    command
}

#[test]
fn simulate_scores_four_policies_and_plots_them() {
    let directory = TempDir::new().unwrap();
    let page = directory.path().join("report.html");
    let output = json(
        simulate(&repository("demo/metrics.csv"))
            .args(["--json", "--report"])
            .arg(&page),
    );
    let results = output["results"].as_array().unwrap();
    let names: Vec<_> = results.iter().map(|row| &row["policy"]).collect();
    assert_eq!(names, ["always-on", "predictive", "reactive", "oracle"]);
    let [always_on, predictive, reactive, oracle] =
        [0, 1, 2, 3].map(|row| results[row]["energy"].as_f64().unwrap());
    assert!(oracle < predictive && predictive < always_on && always_on == 1.0);
    assert!((predictive - reactive).abs() < 0.001);
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("Simulated") && page.contains("<svg"));
}

#[test]
fn simulate_names_what_is_wrong_with_a_trace() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (rows, value, cause) in [
        (5, 1, "at least 20 steps"),
        (50, 0, "all zero"),
        (50, -1, "no load"),
    ] {
        let rows: String = (0..rows)
            .map(|row| format!("{},{value}\n", 1_800_000_000 + row))
            .collect();
        fs::write(&file, format!("timestamp,cpu\n{rows}")).unwrap();
        assert!(
            failure(&mut simulate(file.path()), 1).contains(cause),
            "{cause}"
        );
    }
    failure(simulate(file.path()).args(["--peak", "80"]), 2);
}

#[test]
fn the_manual_has_a_page_and_completions_for_a_command() {
    let directory = TempDir::new().unwrap();
    stdout(tailcast().arg("manual").arg(directory.path()));
    for file in [
        "man1/tailcast-control.1",
        "completions/tailcast.bash",
        "completions/_tailcast",
        "completions/tailcast.fish",
    ] {
        assert!(
            fs::read_to_string(directory.path().join(file))
                .unwrap()
                .contains("sysfs"),
            "{file}"
        );
    }
}

#[test]
fn the_packaged_config_is_valid_with_its_examples_uncommented() {
    let text = fs::read_to_string(repository("packaging/tailcast.toml")).unwrap();
    let uncomment = |line| {
        str::strip_prefix(line, '#')
            .filter(|rest: &&str| !rest.starts_with(' '))
            .unwrap_or(line)
    };
    let uncommented: Vec<_> = text.lines().map(uncomment).collect();
    let configs = [text.clone(), uncommented.join("\n")];
    let [packaged, uncommented] =
        configs.map(|text| toml::from_str::<tailcast::config::Config>(&text).unwrap());
    assert_eq!(
        packaged.agent.endpoints.listen,
        Some(packaged.control.agent)
    );
    assert!(packaged.control.levers.is_empty());
    assert_eq!(uncommented.agent.service.len(), 2);
    uncommented.control.policy.validate().unwrap();
}
