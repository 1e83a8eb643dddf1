//! A machine of four cores with two threads each, whose files behave as the kernel's do.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::io::Errno;
use tempfile::TempDir;

use crate::control::sysfs::{CPU_DIRECTORY, Sysfs, SysfsDirectory};
use crate::host::Roots;

pub const CGROUP: &str = "system.slice/nginx.service";
pub const CPUSET: &str = "fs/cgroup/system.slice/nginx.service/cpuset.cpus";
const TABLE: [u64; 4] = [3_000_000, 2_400_000, 1_600_000, 800_000];

pub struct Kernel {
    directory: TempDir,
    tree: SysfsDirectory,
    /// Writes to a path that ends like this fail.
    pub refuses: RefCell<Option<&'static str>>,
    pub writes: RefCell<Vec<PathBuf>>,
    /// A thermal cap on every policy, in kHz.
    cap: Cell<Option<u64>>,
    /// What was last written to each `scaling_max_freq`.
    requests: RefCell<BTreeMap<PathBuf, u64>>,
}

pub fn online(cpu: u32) -> String {
    format!("{CPU_DIRECTORY}/cpu{cpu}/online")
}

pub fn policy(cpu: u32, file: &str) -> String {
    format!("{CPU_DIRECTORY}/cpufreq/policy{cpu}/{file}")
}

impl Kernel {
    /// Without cpufreq, like a virtual machine.
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let kernel = Self {
            tree: SysfsDirectory(directory.path().join("sys")),
            directory,
            refuses: RefCell::default(),
            writes: RefCell::default(),
            cap: Cell::default(),
            requests: RefCell::default(),
        };
        for list in ["online", "possible"] {
            kernel.put(&format!("{CPU_DIRECTORY}/{list}"), "0-7");
        }
        for cpu in 0..8 {
            let siblings = format!("{},{}", cpu % 4, cpu % 4 + 4);
            kernel.put(
                &format!("{CPU_DIRECTORY}/cpu{cpu}/topology/thread_siblings_list"),
                &siblings,
            );
            kernel.put(&online(cpu), "1");
        }
        kernel.put(CPUSET, "0-7");
        kernel.put(&format!("{CPUSET}.effective"), "0-7");
        kernel.put("../proc/sys/kernel/random/boot_id", "first-boot");
        kernel.count_ticks(|_| (0, 0));
        kernel
    }

    pub fn with_driver(driver: &str) -> Self {
        let kernel = Self::new();
        let is_active_mode = matches!(driver, "intel_pstate" | "amd-pstate-epp");
        for cpu in 0..8 {
            let put = |file, value: &str| kernel.put(&policy(cpu, file), value);
            put("affected_cpus", &cpu.to_string());
            put("scaling_driver", driver);
            put(
                "scaling_governor",
                if is_active_mode {
                    "powersave"
                } else {
                    "schedutil"
                },
            );
            for (end, khz) in [("min", "800000"), ("max", "3000000")] {
                kernel.put(&policy(cpu, &format!("cpuinfo_{end}_freq")), khz);
                kernel.put(&policy(cpu, &format!("scaling_{end}_freq")), khz);
            }
            if is_active_mode {
                put("energy_performance_preference", "balance_performance");
                put(
                    "energy_performance_available_preferences",
                    "default performance balance_performance balance_power power",
                );
            }
            if driver == "acpi-cpufreq" {
                put(
                    "scaling_available_frequencies",
                    &TABLE.map(|khz| khz.to_string()).join(" "),
                );
            }
        }
        kernel
    }

    /// acpi-cpufreq with boost: the highest step runs at up to 3.42 GHz.
    pub fn with_boost() -> Self {
        let kernel = Self::with_driver("acpi-cpufreq");
        kernel.put(&format!("{CPU_DIRECTORY}/cpufreq/boost"), "1");
        for cpu in 0..8 {
            let put = |file, value| kernel.put(&policy(cpu, file), value);
            put("scaling_available_frequencies", "2250000 2000000 1500000");
            put("cpuinfo_max_freq", "3420000");
            put("scaling_min_freq", "1500000");
            put("scaling_max_freq", "2250000");
        }
        kernel
    }

    /// Begins or ends a thermal cap.
    pub fn cap(&self, khz: Option<u64>) {
        self.cap.set(khz);
        for path in (0..8).map(|cpu| PathBuf::from(policy(cpu, "scaling_max_freq"))) {
            self.show_limit(&path).unwrap();
        }
    }

    /// A limit reads as the lowest request, rounded down to the driver's table.
    fn show_limit(&self, path: &Path) -> io::Result<()> {
        let request = self.requests.borrow().get(path).copied();
        let khz = request
            .into_iter()
            .chain(self.cap.get())
            .min()
            .unwrap_or(TABLE[0]);
        let table = self
            .tree
            .get(&path.with_file_name("scaling_available_frequencies"));
        let table = table.unwrap_or_default();
        let mut steps = table.split_whitespace().flat_map(str::parse::<u64>);
        let shown = steps.find(|&step| step <= khz).unwrap_or(khz);
        self.tree.set(path, &shown.to_string())
    }

    pub fn roots(&self) -> Roots {
        Roots {
            sys: self.tree.0.clone(),
            proc: self.directory.path().join("proc"),
        }
    }

    pub fn state_dir(&self) -> PathBuf {
        self.directory.path().join("state")
    }

    /// Writes as another tool, or the kernel itself, would.
    pub fn put(&self, path: &str, value: &str) {
        let path = self.tree.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{value}\n")).unwrap();
    }

    pub fn value(&self, path: &str) -> String {
        self.tree.get(Path::new(path)).unwrap()
    }

    pub fn offline(&self) -> Vec<u32> {
        (0..8)
            .filter(|&cpu| self.value(&online(cpu)) == "0")
            .collect()
    }

    /// Every setting that a lever could change.
    pub fn settings(&self) -> Vec<Option<String>> {
        let files = |cpu| {
            [
                online(cpu),
                policy(cpu, "scaling_max_freq"),
                policy(cpu, "energy_performance_preference"),
            ]
        };
        let paths = (0..8).flat_map(files).chain([CPUSET.to_owned()]);
        paths
            .map(|path| self.tree.get(Path::new(&path)).ok())
            .collect()
    }

    /// Sets each CPU's busy and idle ticks since boot.
    pub fn count_ticks(&self, ticks: impl Fn(u32) -> (u32, u32)) {
        let line = |cpu| format!("cpu{cpu} {} 0 0 {} 0 0 0 0 0 0", ticks(cpu).0, ticks(cpu).1);
        self.put(
            "../proc/stat",
            &(0..8).map(line).collect::<Vec<_>>().join("\n"),
        );
    }

    pub fn start_thread(&self, name: &str, cgroup: &str, allowed: &str) {
        let status =
            format!("Name:\t{name}\nPid:\t70\nVmSize:\t1 kB\nCpus_allowed_list:\t{allowed}");
        self.put("../proc/70/task/70/status", &status);
        self.put("../proc/70/task/70/cgroup", &format!("0::/{cgroup}"));
    }

    /// The files of a cpufreq policy are busy while its CPU is offline.
    fn reach(&self, path: &Path) -> io::Result<()> {
        let is_inside = |cpu: &u32| path.starts_with(policy(*cpu, ""));
        match self.offline().iter().any(is_inside) {
            true => Err(Errno::BUSY.into()),
            false => Ok(()),
        }
    }
}

impl Sysfs for Kernel {
    fn root(&self) -> &Path {
        self.tree.root()
    }

    fn get(&self, path: &Path) -> io::Result<String> {
        self.reach(path)?;
        self.tree.get(path)
    }

    fn set(&self, path: &Path, value: &str) -> io::Result<()> {
        self.reach(path)?;
        if self.refuses.borrow().is_some_and(|end| path.ends_with(end)) {
            return Err(Errno::PERM.into());
        }
        self.writes.borrow_mut().push(path.to_owned());
        if path.ends_with("scaling_max_freq") {
            let khz = value.parse().unwrap();
            self.requests.borrow_mut().insert(path.to_owned(), khz);
            return self.show_limit(path);
        }
        self.tree.set(path, value)
    }
}
