//! What each lever writes, and when it refuses to.

use super::kernel::{CGROUP, CPUSET, Kernel, online, policy};
use super::{config, later};
use crate::config::control::ControlConfig;
use crate::config::control::Lever::{Cpuset, EnergyPreference, Frequency, Hotplug};
use crate::control::describe_cpufreq;
use crate::power::{Envelope, PolicySettings};

#[test]
fn each_driver_gets_at_least_the_planned_frequency_and_then_its_own_back() {
    for (driver, limit) in [
        ("acpi-cpufreq", "2400000"),
        ("intel_cpufreq", "1800000"),
        ("intel_pstate", "1800000"),
        ("amd-pstate", "1800000"),
        ("amd-pstate-epp", "1800000"),
    ] {
        let kernel = Kernel::with_driver(driver);
        let found = kernel.settings();
        assert!(
            describe_cpufreq(&kernel.roots().sys)
                .unwrap()
                .contains(driver)
        );
        let mut custody = kernel.take(&[Frequency]);
        kernel.steer(&mut custody, 4, 0.6);
        kernel.steer(&mut custody, 4, 0.6);
        assert!(!custody.has_stood_down());
        assert_eq!(
            kernel.value(&policy(7, "scaling_max_freq")),
            limit,
            "{driver}"
        );
        assert_eq!(
            kernel.writes.borrow().len(),
            8,
            "an unchanged plan writes nothing"
        );
        custody.give_back(&kernel, later()).unwrap();
        assert_eq!(kernel.settings(), found, "{driver}");
    }
}

#[test]
fn with_boost_a_plan_has_the_speed_of_the_step_that_is_written() {
    let kernel = Kernel::with_boost();
    let topology = kernel.discover(&config(&[Frequency])).unwrap().topology;
    let mut custody = kernel.take(&[Frequency]);
    for (min_frequency, needed, frequency, limit) in [
        (0.6, 0.1, 1.0, "2250000"),
        (0.4, 0.1, 1.5 / 3.42, "1500000"),
        (0.4, 0.57, 2.0 / 3.42, "2000000"),
        (0.4, 0.65, 1.0, "2250000"),
    ] {
        let settings = PolicySettings {
            min_frequency,
            ..PolicySettings::default()
        };
        let plan = Envelope::new(&topology, &settings).fit(8.0 * needed, 0.0);
        kernel.steer(&mut custody, 4, plan.frequency);
        assert!((plan.frequency - frequency).abs() < 1e-9, "{plan:?}");
        assert_eq!(kernel.value(&policy(3, "scaling_max_freq")), limit);
    }
    assert!(!custody.has_stood_down());
}

#[test]
fn a_limit_stays_between_the_operators_own() {
    let kernel = Kernel::with_driver("intel_pstate");
    kernel.put(&policy(1, "scaling_min_freq"), "2000000");
    kernel.put(&policy(1, "scaling_max_freq"), "2500000");
    let mut custody = kernel.take(&[Frequency]);
    for (frequency, limit) in [(0.3, "2000000"), (0.9, "2500000")] {
        kernel.steer(&mut custody, 4, frequency);
        assert_eq!(kernel.value(&policy(1, "scaling_max_freq")), limit);
    }
}

#[test]
fn the_energy_preference_follows_the_plan_where_the_driver_has_one() {
    for driver in ["intel_pstate", "amd-pstate-epp"] {
        let kernel = Kernel::with_driver(driver);
        let mut custody = kernel.take(&[EnergyPreference]);
        for (frequency, preference) in [(0.6, "balance_power"), (1.0, "balance_performance")] {
            kernel.steer(&mut custody, 4, frequency);
            assert_eq!(
                kernel.value(&policy(2, "energy_performance_preference")),
                preference
            );
        }
        kernel.put(&policy(2, "scaling_governor"), "performance");
        assert!(
            kernel
                .refusal(&[EnergyPreference])
                .contains("performance governor")
        );
    }
    let refusal = Kernel::with_driver("acpi-cpufreq").refusal(&[EnergyPreference]);
    assert!(refusal.contains("offers no energy preference"));
}

#[test]
fn hotplug_parks_whole_cores_and_never_that_of_cpu0() {
    let kernel = Kernel::new();
    let mut custody = kernel.take(&[Hotplug]);
    for (cores, offline) in [(3, &[3, 7][..]), (0, &[1, 2, 3, 5, 6, 7]), (4, &[])] {
        kernel.steer(&mut custody, cores, 1.0);
        assert_eq!(kernel.offline(), offline);
    }
}

#[test]
fn cpus_that_were_offline_stay_so() {
    let kernel = Kernel::with_driver("intel_pstate");
    kernel.put(&online(7), "0");
    kernel.put("devices/system/cpu/online", "0-6");
    let mut custody = kernel.take(&[Hotplug, Frequency]);
    kernel.steer(&mut custody, 1, 0.6);
    custody.give_back(&kernel, later()).unwrap();
    assert_eq!(kernel.offline(), [7]);
}

#[test]
fn limits_rise_before_cores_wake_and_woken_cores_lose_their_old_limit() {
    let kernel = Kernel::with_driver("amd-pstate-epp");
    let found = kernel.settings();
    let mut custody = kernel.take(&[Hotplug, Frequency, EnergyPreference]);
    kernel.steer(&mut custody, 1, 0.6);
    kernel.writes.take();
    kernel.steer(&mut custody, 4, 1.0);
    assert!(!custody.has_stood_down());
    assert!(kernel.writes.borrow()[0].ends_with("policy0/scaling_max_freq"));
    assert_eq!(kernel.settings(), found);
}

#[test]
fn the_cpuset_narrows_by_whole_cores_and_an_inherited_one_gets_every_cpu_back() {
    let kernel = Kernel::new();
    kernel.put(CPUSET, "");
    let mut custody = kernel.take(&[Cpuset]);
    kernel.steer(&mut custody, 2, 1.0);
    assert_eq!(kernel.value(CPUSET), "0-1,4-5");
    assert!(kernel.offline().is_empty());
    custody.give_back(&kernel, later()).unwrap();
    assert_eq!(kernel.value(CPUSET), "0-7");
}

#[test]
fn pinned_workers_keep_their_cores() {
    let kernel = Kernel::new();
    kernel.start_thread("nginx", CGROUP, "3");
    for lever in [Hotplug, Cpuset] {
        assert!(
            kernel
                .refusal(&[lever])
                .contains("\"nginx\" (pid 70) is pinned to CPUs 3")
        );
    }

    kernel.start_thread("backup", "system.slice/cron.service", "3");
    let mut custody = kernel.take(&[Cpuset]);
    kernel.start_thread("nginx", CGROUP, "3");
    kernel.steer(&mut custody, 1, 1.0);
    assert!(custody.has_stood_down());
    assert!(kernel.writes.borrow().is_empty());
}

#[test]
fn a_lever_that_cannot_work_says_why() {
    let kernel = Kernel::new();
    assert!(
        kernel
            .refusal(&[Frequency])
            .contains("has no cpufreq policy")
    );
    assert!(kernel.refusal(&[Hotplug, Cpuset]).contains("choose one"));
    for (cgroup, cause) in [
        ("../..", "names no cgroup"),
        ("none", "no cgroup at"),
        ("system.slice", "AllowedCPUs=0-7"),
    ] {
        let config = ControlConfig {
            cgroup: Some(cgroup.into()),
            ..config(&[Cpuset])
        };
        assert!(
            kernel
                .discover(&config)
                .err()
                .unwrap()
                .to_string()
                .contains(cause),
            "{cgroup}"
        );
    }
    kernel.put("fs/cgroup/cpuset/cpuset.cpus", "0-7");
    assert!(kernel.refusal(&[Hotplug]).contains("cgroup v1"));
}
