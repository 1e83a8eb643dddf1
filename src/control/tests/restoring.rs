//! The machine comes back after refusals, rivals and crashes.

use std::fs;

use super::kernel::{CPUSET, Kernel, online, policy};
use super::later;
use crate::config::control::Lever::{Cpuset, EnergyPreference, Frequency, Hotplug};

const FIXTURE: &str = include_str!("../../../tests/fixtures/original-settings-v1.json");

#[test]
fn any_refused_write_undoes_the_others_for_good() {
    for (driver, levers, refused) in [
        (
            "acpi-cpufreq",
            &[Hotplug, Frequency][..],
            "policy5/scaling_max_freq",
        ),
        (
            "intel_pstate",
            &[Hotplug, Frequency, EnergyPreference],
            "cpu6/online",
        ),
        (
            "amd-pstate-epp",
            &[Frequency, EnergyPreference],
            "policy4/energy_performance_preference",
        ),
        ("amd-pstate", &[Cpuset, Frequency], "cpuset.cpus"),
    ] {
        let kernel = Kernel::with_driver(driver);
        let found = kernel.settings();
        let mut custody = kernel.take(levers);
        kernel.refuses.replace(Some(refused));
        kernel.steer(&mut custody, 1, 0.6);
        assert!(custody.has_stood_down() && !kernel.writes.borrow().is_empty());
        assert_eq!(kernel.settings(), found, "{refused}");
        kernel.refuses.take();
        kernel.steer(&mut custody, 1, 0.6);
        assert_eq!(kernel.settings(), found, "{refused}");
    }
}

#[test]
fn a_core_that_will_not_wake_holds_up_no_other_and_is_tried_again() {
    let kernel = Kernel::with_driver("intel_pstate");
    let found = kernel.settings();
    let mut custody = kernel.take(&[Hotplug, Frequency]);
    kernel.steer(&mut custody, 1, 0.6);
    kernel.refuses.replace(Some("cpu2/online"));
    kernel.steer(&mut custody, 4, 1.0);
    assert_eq!(kernel.offline(), [2]);

    let error = custody.give_back(&kernel, later()).unwrap_err();
    assert!(error.to_string().contains("cpu2/online"));
    kernel.journal().unwrap();
    assert_eq!(kernel.settings(), found);
}

#[test]
fn another_tools_change_is_kept_and_the_rest_restored() {
    for (levers, path, value) in [
        (
            &[Hotplug, Frequency][..],
            policy(0, "scaling_max_freq"),
            "2200000",
        ),
        (
            &[Hotplug, EnergyPreference],
            policy(0, "energy_performance_preference"),
            "power",
        ),
        (&[Hotplug], online(1), "0"),
        (&[Cpuset, Frequency], CPUSET.to_owned(), "0-2"),
    ] {
        let (kernel, expected) = (
            Kernel::with_driver("intel_pstate"),
            Kernel::with_driver("intel_pstate"),
        );
        expected.put(&path, value);
        let mut custody = kernel.take(levers);
        kernel.steer(&mut custody, 2, 0.6);
        kernel.put(&path, value);
        kernel.steer(&mut custody, 2, 0.6);
        assert!(custody.has_stood_down());
        assert_eq!(kernel.settings(), expected.settings(), "{path}");

        // Nor does the next start undo it.
        drop(custody);
        kernel.journal().unwrap();
        assert_eq!(kernel.settings(), expected.settings(), "{path}");
    }
}

#[test]
fn our_limit_is_removed_once_a_thermal_cap_stops_hiding_it() {
    let kernel = Kernel::with_driver("intel_pstate");
    let limit = policy(0, "scaling_max_freq");
    let mut custody = kernel.take(&[Frequency]);
    kernel.steer(&mut custody, 4, 0.6);
    for shown in ["1200000", "1800000"] {
        kernel.put(&limit, shown);
        kernel.steer(&mut custody, 4, 0.6);
    }
    assert_eq!(kernel.value(&limit), "3000000");
}

#[test]
fn a_limit_that_a_thermal_cap_still_hides_is_removed_at_exit_and_after_a_crash() {
    for crashes in [false, true] {
        let kernel = Kernel::with_driver("intel_pstate");
        let limit = policy(0, "scaling_max_freq");
        let mut custody = kernel.take(&[Frequency]);
        kernel.steer(&mut custody, 4, 0.6);
        kernel.put(&limit, "1200000");
        kernel.steer(&mut custody, 4, 0.6);
        assert_eq!(kernel.value(&limit), "1200000");
        if crashes {
            drop(custody);
            kernel.journal().unwrap();
        } else {
            custody.give_back(&kernel, later()).unwrap();
        }
        assert_eq!(kernel.value(&limit), "3000000");
    }
}

#[test]
fn a_cap_in_force_at_the_start_ends_with_its_cause_and_the_operators_limit_stays() {
    use crate::control::sysfs::Sysfs;

    let kernel = Kernel::with_driver("intel_pstate");
    let [capped, limited] = [0, 1].map(|cpu| policy(cpu, "scaling_max_freq"));
    kernel.set(limited.as_ref(), "2000000").unwrap();
    kernel.cap(Some(2_400_000));

    let mut custody = kernel.take(&[Frequency]);
    assert_eq!(kernel.value(&limited), "2000000");
    kernel.steer(&mut custody, 4, 0.6);
    assert_eq!(kernel.value(&capped), "1800000");
    let journal = fs::read_to_string(kernel.state_dir().join("original-settings.json"));
    assert!(!journal.unwrap().contains("2400000"));
    custody.give_back(&kernel, later()).unwrap();
    kernel.cap(None);

    assert_eq!(kernel.value(&capped), "3000000");
    assert_eq!(kernel.value(&limited), "2000000");
}

#[test]
fn a_crash_is_undone_at_the_next_start_but_not_after_a_reboot() {
    for boot_id in ["first-boot", "second-boot"] {
        let kernel = Kernel::with_driver("intel_pstate");
        let found = kernel.settings();
        let mut custody = kernel.take(&[Hotplug, Frequency, EnergyPreference]);
        kernel.steer(&mut custody, 1, 0.6);
        let left = kernel.settings();
        assert_ne!(left, found);
        assert!(kernel.journal().is_err(), "a second controller is kept out");
        drop(custody);
        kernel.put("../proc/sys/kernel/random/boot_id", boot_id);
        kernel.journal().unwrap();
        assert_eq!(
            kernel.settings(),
            if boot_id == "first-boot" { found } else { left }
        );
    }
}

#[test]
fn the_first_format_still_opens_and_an_unusable_journal_is_named_and_kept() {
    let kernel = Kernel::with_driver("intel_pstate");
    let found = kernel.settings();
    kernel.put(&online(3), "0");
    kernel.put(&policy(3, "scaling_max_freq"), "1800000");
    let path = kernel.state_dir().join("original-settings.json");
    fs::create_dir(kernel.state_dir()).unwrap();
    let of_tree = |root: &str| FIXTURE.replace("\"/sys\"", &format!("{root:?}"));
    let ours = of_tree(kernel.roots().sys.to_str().unwrap());

    for (text, cause) in [
        (of_tree("/another/tree"), "--sysfs-root /another/tree"),
        (ours.replace("\"version\": 1", "\"version\": 2"), "format 2"),
        (ours[..40].to_owned(), "cannot read"),
    ] {
        fs::write(&path, text).unwrap();
        let error = format!("{:#}", kernel.journal().err().unwrap());
        assert!(error.contains(cause) && path.exists(), "{error}");
    }
    fs::write(&path, ours).unwrap();
    kernel.journal().unwrap();
    assert_eq!(kernel.settings(), found);
    assert!(!path.exists());
}
