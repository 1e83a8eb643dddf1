//! The meter against fake `/proc` and `/sys` trees.

use std::fs;
use std::io::Write;

use super::*;

struct Machine {
    root: tempfile::TempDir,
    meter: CpuMeter,
    /// Busy ticks of each processor.
    busy: [u64; 4],
    online: usize,
    second: i64,
}

impl Machine {
    fn new(scope: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let scope = scope.replace("ROOT", root.path().to_str().unwrap());
        let meter = CpuMeter::open(&scope.parse().unwrap(), &roots(&root)).unwrap();
        let machine = Self {
            root,
            meter,
            busy: [0; 4],
            online: 4,
            second: 0,
        };
        machine.write("sys/devices/system/cpu/present", "0-3\n");
        machine
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Lets a second pass with these busy ticks, and returns its use and capacity.
    fn run(&mut self, ticks: [u64; 4]) -> Option<(f32, f32)> {
        self.busy = std::array::from_fn(|cpu| self.busy[cpu] + ticks[cpu]);
        // Idle, iowait, steal and guest time jump about, and must not count.
        let noise = 1000 * self.online as i64 + 77 * self.second;
        let line = |name: String, busy: u64| {
            format!(
                "cpu{name} {} 0 {} {noise} {noise} 0 0 {noise} {noise} 0\n",
                busy - busy / 2,
                busy / 2
            )
        };
        let cpus: String = (0..self.online)
            .map(|cpu| line(cpu.to_string(), self.busy[cpu]))
            .collect();
        self.write(
            "proc/stat",
            &(line(" ".into(), self.busy.iter().sum()) + &cpus + "intr 1 2\n"),
        );
        self.second += 1;
        self.meter.sample(Timestamp::from_seconds(self.second));
        self.cpu(self.second - 1, 1)
    }

    fn cpu(&self, start: i64, seconds: u32) -> Option<(f32, f32)> {
        let cpu = self.meter.cpu(Timestamp::from_seconds(start), seconds)?;
        Some((cpu.used, cpu.capacity))
    }
}

fn roots(root: &tempfile::TempDir) -> Roots {
    Roots {
        proc: root.path().join("proc"),
        sys: root.path().join("sys"),
    }
}

#[test]
fn the_host_counts_cores_and_keeps_its_capacity_while_some_are_offline() {
    let mut machine = Machine::new("host");
    assert_eq!(machine.run([500; 4]), None);
    assert_eq!(machine.run([100, 50, 0, 0]), Some((1.5, 4.0)));
    machine.online = 2;
    assert_eq!(machine.run([50, 50, 25, 25]), Some((1.5, 4.0)));
    machine.online = 4;
    assert_eq!(machine.run([0, 0, 25, 50]), Some((0.75, 4.0)));
    assert_eq!(machine.cpu(1, 3), Some((1.25, 4.0)));
}

#[test]
fn a_start_with_parked_processors_still_counts_them() {
    let mut machine = Machine::new("host");
    machine.online = 1;
    machine.run([0; 4]);
    assert_eq!(machine.run([50, 0, 0, 0]), Some((0.5, 4.0)));
}

#[test]
fn the_same_work_at_half_the_clock_reads_the_same() {
    let mut machine = Machine::new("host");
    let policy = |name: &str| format!("sys/devices/system/cpu/cpufreq/policy{name}");
    for (first, cpus) in [(0, "0 1\n"), (2, "2 3\n")] {
        machine.write(&policy(&format!("{first}/related_cpus")), cpus);
        machine.write(&policy(&format!("{first}/cpuinfo_max_freq")), "3000000\n");
        machine.write(&policy(&format!("{first}/scaling_cur_freq")), "3000000\n");
    }
    machine.run([0; 4]);
    assert_eq!(machine.run([50, 0, 50, 0]), Some((1.0, 4.0)));
    machine.write(&policy("2/scaling_cur_freq"), "1500000\n");
    assert_eq!(machine.run([50, 0, 100, 0]), Some((1.0, 4.0)));
    machine.write(&policy("2/scaling_cur_freq"), "<unknown>\n");
    machine.online = 2;
    assert_eq!(machine.run([50, 50, 0, 0]), Some((1.0, 4.0)));
}

#[test]
fn a_stop_leaves_a_gap() {
    let mut machine = Machine::new("host");
    machine.run([0; 4]);
    machine.second += 30;
    assert_eq!(machine.run([900; 4]), None);
    assert_eq!(machine.run([25; 4]), Some((1.0, 4.0)));
}

#[test]
fn a_unit_is_found_when_it_starts_and_survives_a_restart() {
    let mut machine = Machine::new("unit:nginx");
    assert_eq!(machine.run([0; 4]), None);
    let error = machine.meter.try_sample(Timestamp::default()).unwrap_err();
    assert!(error.to_string().contains("nginx.service is not running"));
    let file = |name: &str| format!("sys/fs/cgroup/system.slice/{name}");
    machine.write(&file("cgroup.procs"), "");
    machine.write(&file("cpu.max"), "200000 100000\n");
    machine.write(&file("nginx.service/cgroup.procs"), "");
    machine.write(&file("nginx.service/cpu.max"), "max 100000\n");
    for (micros, expected) in [
        (9_000_000, None),
        (9_500_000, Some((0.5, 2.0))),
        (0, None),
        (250_000, Some((0.25, 2.0))),
    ] {
        machine.write(
            &file("nginx.service/cpu.stat"),
            &format!("usage_usec {micros}\nuser_usec 1\n"),
        );
        assert_eq!(machine.run([100; 4]), expected);
    }
}

#[test]
fn a_version_1_cgroup_is_read() {
    let mut machine = Machine::new("cgroup:/web");
    machine.write("sys/fs/cgroup/cpuacct/web/cpuacct.usage", "0\n");
    machine.run([0; 4]);
    machine.write("sys/fs/cgroup/cpuacct/web/cpuacct.usage", "750000000\n");
    assert_eq!(machine.run([100; 4]), Some((0.75, 4.0)));
}

#[test]
fn a_growing_csv_gives_past_and_new_windows() {
    let mut machine = Machine::new("csv:ROOT/metrics.csv#cpu_db");
    machine.write("metrics.csv", "timestamp,cpu,cpu_db\n");
    machine.run([0; 4]);
    let mut file = fs::File::options()
        .append(true)
        .open(machine.root.path().join("metrics.csv"))
        .unwrap();
    write!(file, "1798908247,0.9,0.25\n1798908248,0.9,oops\n1798908249,0.9,0.5\n1798908250,0.9,1.004\n1798908251,0.9,0.").unwrap();
    machine.run([0; 4]);
    assert_eq!(machine.cpu(1_798_908_247, 1), Some((0.25, 1.0)));
    assert_eq!(machine.cpu(1_798_908_248, 1), None);
    assert_eq!(machine.cpu(1_798_908_251, 1), None);
    writeln!(file, "75").unwrap();
    machine.run([0; 4]);
    assert_eq!(machine.cpu(1_798_908_251, 1), Some((0.75, 1.0)));
}

#[test]
fn rows_of_a_minute_give_no_cpu_to_windows_of_a_second() {
    let mut machine = Machine::new("csv:ROOT/metrics.csv");
    let rows = "timestamp,cpu\n1798908000,0.25\n1798908060,0.5\n1798908120,0.75\n";
    machine.write("metrics.csv", rows);
    machine.run([0; 4]);
    assert_eq!(machine.meter.too_coarse_for(1), Some(60.0));
    assert_eq!(machine.cpu(1_798_908_070, 1), None);
    assert_eq!(machine.cpu(1_798_908_060, 60), Some((0.5, 1.0)));
}

#[test]
fn a_window_of_three_hours_has_the_cpu_of_all_its_seconds() {
    let mut machine = Machine::new("host");
    machine.meter.serve_windows(10_800);
    machine.run([0; 4]);
    for second in 0..10_800 {
        machine.run([if second < 5_400 { 100 } else { 0 }, 0, 0, 0]);
    }
    assert_eq!(machine.cpu(1, 10_800), Some((0.5, 4.0)));
}

#[test]
fn pressure_is_the_time_that_some_task_waited() {
    let machine = Machine::new("none");
    let record = "avg10=0.00 avg60=0.00 avg300=0.00 total=";
    machine.write(
        "proc/pressure/cpu",
        &format!("some {record}2500000\nfull {record}0\n"),
    );
    assert_eq!(cpu_stall_seconds(&roots(&machine.root)).unwrap(), 2.5);
}

#[test]
fn scopes_print_as_they_are_written() {
    for text in [
        "host",
        "none",
        "cgroup:/a/b",
        "unit:php-fpm@1.service",
        "csv:m.csv",
        "csv:m.csv#cpu_db",
    ] {
        assert_eq!(text.parse::<CpuScope>().unwrap().to_string(), text);
    }
    assert!(
        "unit:"
            .parse::<CpuScope>()
            .unwrap_err()
            .contains("unit:NAME")
    );
}
