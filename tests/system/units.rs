//! The systemd units, as systemd judges them.

use std::fs;
use std::process::Command;

use crate::support::{failure, repository, stdout};

#[test]
#[ignore = "needs systemd"]
fn the_units_are_valid_and_sandboxed() {
    let directory = tempfile::tempdir().unwrap();
    // The worst exposure allowed, in tenths.
    for (daemon, threshold) in [("agent", 20), ("aggregator", 20), ("control", 30)] {
        let name = format!("tailcast-{daemon}.service");
        let unit = fs::read_to_string(repository("systemd").join(&name)).unwrap();
        let path = directory.path().join(name);
        fs::write(
            &path,
            unit.replace("/usr/bin/tailcast", env!("CARGO_BIN_EXE_tailcast")),
        )
        .unwrap();

        let analyze = || Command::new("systemd-analyze");
        let complaints = failure(analyze().args(["verify", "--man=no"]).arg(&path), 0);
        assert_eq!(complaints, "");
        let threshold = format!("--threshold={threshold}");
        stdout(
            analyze()
                .args(["security", "--offline=true", &threshold])
                .arg(&path),
        );
    }
}
