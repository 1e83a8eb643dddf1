//! The meter against fake `/proc` and `/sys` trees.

use std::fs;
use std::io::Write;

use super::*;

struct Machine {
    root: tempfile::TempDir,
    meter: CpuMeter,
    /// Busy and idle ticks of each processor.
    busy: [u64; 4],
    idle: [u64; 4],
    /// The ticks of each second that the hypervisor takes from each processor, and their sum.
    steal: u64,
    stolen: u64,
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
            idle: [0; 4],
            steal: 0,
            stolen: 0,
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
        let idle = |cpu: usize| 100_u64.saturating_sub(ticks[cpu] + self.steal);
        self.idle = std::array::from_fn(|cpu| self.idle[cpu] + idle(cpu));
        self.stolen += self.steal;
        // Guest time is part of user time, and must not count again.
        let line = |name: String, busy: u64, idle: u64| {
            let (user, system, stolen) = (busy - busy / 2, busy / 2, self.stolen);
            format!("cpu{name} {user} 0 {system} {idle} 0 0 0 {stolen} {user} 0\n")
        };
        let cpus: String = (0..self.online)
            .map(|cpu| line(cpu.to_string(), self.busy[cpu], self.idle[cpu]))
            .collect();
        // The total's idle time jumps when a processor goes offline.
        let total = line(
            " ".into(),
            self.busy.iter().sum(),
            1000 * self.online as u64,
        );
        self.write("proc/stat", &(total + &cpus + "intr 1 2\n"));
        self.second += 1;
        self.meter.sample(Timestamp::from_seconds(self.second));
        self.cpu(self.second - 1, 1)
    }

    /// As [`Self::run`], while the cgroup of this `cpu.stat` uses so many cores.
    fn run_cgroup(&mut self, stat: &str, cores: f64, ticks: [u64; 4]) -> Option<(f32, f32)> {
        let before = fs::read_to_string(self.root.path().join(stat)).unwrap_or_default();
        let before: f64 = before
            .trim_start_matches("usage_usec ")
            .parse()
            .unwrap_or(0.0);
        self.write(stat, &format!("usage_usec {}", before + cores * 1e6));
        self.run(ticks)
    }

    /// Writes a file of the one cpufreq policy, which has every processor.
    fn set_policy(&self, file: &str, text: &str) {
        let directory = "sys/devices/system/cpu/cpufreq/policy0";
        self.write(&format!("{directory}/related_cpus"), "0 1 2 3\n");
        self.write(&format!("{directory}/{file}"), text);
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
fn a_container_has_only_the_processors_that_it_is_shown() {
    let mut machine = Machine::new("host");
    machine.write("sys/devices/system/cpu/present", "0-63\n");
    machine.online = 2;
    machine.run([0; 4]);
    assert_eq!(machine.run([50, 0, 0, 0]), Some((0.5, 2.0)));
    assert_eq!(machine.run([100, 100, 0, 0]), Some((2.0, 2.0)));

    let mut machine = Machine::new("cgroup:/web");
    let stat = "sys/fs/cgroup/web/cpu.stat";
    machine.write("sys/fs/cgroup/cpuset.cpus.effective", "1,37\n");
    machine.online = 2;
    machine.run_cgroup(stat, 0.0, [0; 4]);
    assert_eq!(
        machine.run_cgroup(stat, 1.0, [50, 50, 0, 0]),
        Some((1.0, 2.0))
    );
}

#[test]
fn the_clock_of_the_moment_scales_nothing() {
    let mut machine = Machine::new("host");
    machine.set_policy("cpuinfo_max_freq", "3700000\n");
    machine.set_policy("scaling_max_freq", "3700000\n");
    machine.set_policy("scaling_cur_freq", "800000\n");
    machine.run([0; 4]);
    assert_eq!(machine.run([25; 4]), Some((1.0, 4.0)));
    machine.set_policy("scaling_cur_freq", "2800000\n");
    assert_eq!(machine.run([100; 4]), Some((4.0, 4.0)));
}

#[test]
fn the_same_work_under_half_the_limit_reads_the_same_until_no_time_is_left() {
    let mut machine = Machine::new("host");
    machine.set_policy("cpuinfo_max_freq", "3000000\n");
    machine.set_policy("scaling_max_freq", "3000000\n");
    machine.run([0; 4]);
    assert_eq!(machine.run([25; 4]), Some((1.0, 4.0)));
    machine.set_policy("scaling_max_freq", "1500000\n");
    machine.run([40; 4]);
    assert_eq!(machine.run([50; 4]), Some((1.0, 4.0)));

    // Power control would lift its own limit now. One that stays is another's.
    assert_eq!(machine.run([100; 4]), Some((2.0, 2.0)));
    assert_eq!(machine.run([50; 4]), Some((1.0, 2.0)));
    machine.set_policy("scaling_max_freq", "3000000\n");
    machine.run([40; 4]);
    assert_eq!(machine.run([25; 4]), Some((1.0, 4.0)));
}

#[test]
fn turbo_that_is_off_is_no_capacity_and_a_boosting_step_is_full_speed() {
    for (table, boost, limit, capacity) in [
        ("", "0", "2000000", 2.0),
        ("2500000 2000000", "1", "2500000", 4.0),
        ("2500000 2000000", "1", "2000000", 2.0),
        ("2500000 2000000", "0", "2000000", 3.2),
    ] {
        let mut machine = Machine::new("host");
        machine.set_policy("cpuinfo_max_freq", "4000000");
        machine.set_policy("scaling_available_frequencies", table);
        machine.set_policy("scaling_max_freq", limit);
        machine.set_policy("../boost", boost);
        machine.run([0; 4]);
        assert_eq!(machine.run([50; 4]), Some((capacity / 2.0, capacity)));
        assert_eq!(machine.run([100; 4]), Some((capacity, capacity)));
    }
}

#[test]
fn stolen_time_is_no_capacity() {
    let mut machine = Machine::new("host");
    machine.online = 2;
    machine.run([0; 4]);
    for (steal, busy, expected) in [
        (2, 30, (0.6, 2.0)),
        (25, 25, (0.5, 1.5)),
        (70, 30, (0.6, 0.6)),
    ] {
        machine.steal = steal;
        assert_eq!(machine.run([busy, busy, 0, 0]), Some(expected));
    }
    assert_eq!(
        machine.cpu(2, 1),
        Some((0.5, 1.5)),
        "each window has its own"
    );
}

#[test]
fn limits_are_found_in_the_other_hierarchies_of_hybrid_cgroups() {
    let stat = "sys/fs/cgroup/unified/system.slice/nginx.service/cpu.stat";
    for scope in [
        "unit:nginx",
        "cgroup:/system.slice/nginx.service",
        "cgroup:ROOT/sys/fs/cgroup/unified/system.slice/nginx.service",
    ] {
        for (file, limit) in [
            (
                "cpu,cpuacct/system.slice/nginx.service/cpu.cfs_quota_us",
                "200000",
            ),
            ("cpu,cpuacct/system.slice/cpu.cfs_quota_us", "200000"),
            (
                "cpuset/system.slice/nginx.service/cpuset.effective_cpus",
                "0-1",
            ),
        ] {
            let mut machine = Machine::new(scope);
            let file = format!("sys/fs/cgroup/{file}");
            machine.write(&file.replace("quota", "period"), "100000");
            machine.write(&file, limit);
            machine.run_cgroup(stat, 0.0, [0; 4]);
            let cpu = machine.run_cgroup(stat, 0.5, [50, 0, 0, 0]);
            assert_eq!(cpu, Some((0.5, 2.0)), "{scope} {file}");
        }
    }
}

#[test]
fn a_narrowed_cpuset_is_held_back_capacity_until_it_stays_narrow_under_saturation() {
    let mut machine = Machine::new("cgroup:/web");
    let [stat, cpuset] =
        ["cpu.stat", "cpuset.cpus.effective"].map(|name| format!("sys/fs/cgroup/web/{name}"));
    machine.write(&cpuset, "0-3\n");
    machine.run_cgroup(&stat, 0.0, [0; 4]);
    for (cpus, cores, ticks, capacity) in [
        ("0-1", 1.0, [50, 50, 100, 0], 4.0),
        ("0-1", 2.0, [100, 100, 0, 0], 2.0),
        ("0-1", 1.0, [50, 50, 0, 0], 2.0),
        ("0-3", 1.0, [25; 4], 4.0),
    ] {
        machine.write(&cpuset, cpus);
        let cpu = machine.run_cgroup(&stat, cores, ticks);
        assert_eq!(cpu, Some((cores as f32, capacity)));
    }
}

#[test]
fn a_service_is_saturated_when_its_neighbours_leave_no_idle_time() {
    let mut machine = Machine::new("cgroup:/web");
    let stat = "sys/fs/cgroup/web/cpu.stat";
    machine.run_cgroup(stat, 0.0, [0; 4]);
    assert_eq!(machine.run_cgroup(stat, 1.0, [50; 4]), Some((1.0, 3.0)));
    assert_eq!(machine.run_cgroup(stat, 1.0, [100; 4]), Some((1.0, 1.0)));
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
        assert_eq!(machine.run([25; 4]), expected);
    }
}

#[test]
fn a_version_1_cgroup_is_read() {
    let mut machine = Machine::new("cgroup:/web");
    machine.write("sys/fs/cgroup/cpuacct/web/cpuacct.usage", "0\n");
    machine.run([0; 4]);
    machine.write("sys/fs/cgroup/cpuacct/web/cpuacct.usage", "750000000\n");
    assert_eq!(machine.run([75, 0, 0, 0]), Some((0.75, 4.0)));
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
