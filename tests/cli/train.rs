use std::fs;
use std::path::Path;
use std::process::Command;

use tailcast::model::Model;

use crate::support::{failure, json, repository, stdout, tailcast};

/// `train` on a wave with a period of twelve rows, in a folder of its own.
fn train_on_wave(folder: &Path, rows: usize) -> Command {
    let row = |row: usize| format!("{},{}\n", 1_700_000_100 + 300 * row, 10 + (row * 5) % 12);
    let text = format!("timestamp,load\n{}", (0..rows).map(row).collect::<String>());
    fs::write(folder.join("wave.csv"), text).unwrap();
    let mut command = tailcast();
    command
        .current_dir(folder)
        .args(["train", "--series", "wave.csv"]);
    command
}

#[test]
fn the_demos_recording_gives_a_model_that_knows_a_search_is_costly() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("site.model");
    let report = json(
        tailcast()
            .current_dir(repository("demo"))
            .args([
                "train",
                "--log",
                "access.log.zst",
                "--metrics",
                "metrics.csv",
            ])
            .args(["--horizons", "0", "--effort", "0.05", "--json", "--out"])
            .arg(&out),
    );
    let model = Model::from_bytes(&fs::read(out).unwrap()).unwrap();
    assert_eq!(report["version"], model.version());

    let costs = report["costs"].as_array().unwrap();
    let search = costs
        .iter()
        .find(|row| row["template"].as_str().unwrap().starts_with("GET /?s"))
        .unwrap();
    assert!(
        (0.06..0.12).contains(&search["cpu_seconds"].as_f64().unwrap()),
        "{search}"
    );
    let cpu = &report["validation"][0];
    assert!(cpu["target"] == "cpu" && cpu["horizon"] == 0, "{cpu}");
    assert!(
        cpu["mae"].as_f64().unwrap() < 0.6 * cpu["last_value_mae"].as_f64().unwrap(),
        "{cpu}"
    );
}

#[test]
fn a_seed_repeats_the_file_and_another_seed_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let [first, again, other] = [("1", "1"), ("1", "3"), ("2", "1")].map(|(seed, threads)| {
        let mut command = train_on_wave(folder.path(), 200);
        command.env("RAYON_NUM_THREADS", threads);
        stdout(command.args(["--effort", "0.02", "--out", "m", "--seed", seed]));
        Model::from_bytes(&fs::read(folder.path().join("m")).unwrap()).unwrap()
    });
    assert_eq!(first.version(), again.version());
    assert!(first.contents().lstms != other.contents().lstms);
}

#[test]
fn the_published_preset_reports_and_draws_a_network_for_each_horizon() {
    let folder = tempfile::tempdir().unwrap();
    let report = json(
        train_on_wave(folder.path(), 200)
            .args(["--preset", "published", "--effort", "0.005"])
            .args(["--out", "m", "--dot", "m.dot", "--json"]),
    );
    let graphs = fs::read_to_string(folder.path().join("m.dot")).unwrap();
    let graphs: Vec<_> = graphs.split("digraph").skip(1).collect();
    assert_eq!(graphs.len(), 6);
    for (index, graph) in graphs.into_iter().enumerate() {
        let cgp = &report["cgp"][index];
        assert!(graph.starts_with(&format!(" \"value +{}\"", index + 1)));
        assert_eq!(cgp["active_nodes"], graph.matches("circle").count());
        assert!(cgp["points"].as_u64().unwrap() > index as u64);
        assert!(cgp["critical_path"].as_u64().unwrap() > 0);
    }
}

#[test]
fn a_mistake_is_named_and_no_file_is_touched() {
    let folder = tempfile::tempdir().unwrap();
    let cases: [(&[&str], i32, &str); 5] = [
        (&["--out", "m"], 1, "at least 120 windows, and there are 50"),
        (&["--out", "./wave.csv"], 1, "it is an input"),
        (&["--out", "missing/m"], 1, "cannot write missing/m"),
        (&["--out", "."], 1, "not a plain file"),
        (&["--out", "m", "--effort", "0"], 2, "from 0.001 to 100"),
    ];
    for (flags, status, reason) in cases {
        let message = failure(train_on_wave(folder.path(), 50).args(flags), status);
        assert!(message.contains(reason), "{message}");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
#[cfg(not(feature = "cuda"))]
fn asking_a_cpu_build_for_cuda_says_which_build_has_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = train_on_wave(folder.path(), 200);
    let message = failure(command.args(["--out", "m", "--device", "cuda"]), 1);
    assert!(message.contains("--features cuda"), "{message}");
}
