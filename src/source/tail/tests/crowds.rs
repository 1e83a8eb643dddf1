//! More files than there are places.

use super::super::places::MAX_OPEN_FILES;
use super::*;

/// Writes one line to each of 520 files, oldest first.
fn with_old_files(pattern: &str, name: fn(u32) -> String) -> Scene {
    let scene = Scene::bare(pattern);
    for number in 1..=520 {
        scene.append(&name(number), &text(number..=number));
        scene.stamp(&name(number), i64::from(number) - 1_000);
    }
    scene
}

#[test]
fn rotated_files_take_no_place() {
    let mut scene = with_old_files("access.log*", |number| format!("access.log.{number}"));
    scene.append("access.log", "");
    scene.start();
    assert_eq!(scene.tailer().open_files(), 1);
    assert_eq!(scene.tailer().unread_past().unwrap().files, 520);
    scene.write(1_001..=1_010);
    scene.append("access.log.1", &text(1_011..=1_020));
    scene.assert_seen(1_001..=1_020);
    assert!(scene.wait(1).readable);
}

#[test]
fn old_logs_with_dated_names_make_way_for_the_live_one() {
    let mut scene = with_old_files("*.log", |number| format!("day{number}.log"));
    scene.start();
    scene.wait(1);
    scene.append("day520.log", &text(1_001..=1_010));
    scene.append("day521.log", &text(1_011..=1_020));
    scene.assert_seen(1_001..=1_020);
    scene.stop();
    scene.append("day1.log", &text(1_021..=1_030));
    scene.start();
    scene.assert_seen(1_001..=1_030);
    assert!(scene.wait(1).readable && scene.tailer().open_files() <= MAX_OPEN_FILES);
    assert_eq!(scene.tailer().totals().lost_files, 0);
}

#[test]
fn from_start_reads_more_files_than_it_can_hold_open() {
    let mut scene = with_old_files("access.log*", |number| format!("access.log.{number}"));
    (1..=200).for_each(|number| scene.compress(&format!("access.log.{number}"), "gz"));
    scene.write(521..=530);
    scene.tailer = Tailer::open(&scene.patterns, None, true).ok();
    scene.assert_seen(1..=530);
    assert_eq!(scene.tailer().unread_past(), None);
    scene.wait(90);
    assert_eq!(scene.tailer().open_files(), 1);
    scene.stop();
    scene.start();
    scene.assert_seen(1..=530);
}

#[test]
fn hundreds_of_logs_that_rotate_at_once_lose_nothing() {
    for (sites, copies) in [(301, false), (301, true), (700, false), (700, true)] {
        let mut scene = Scene::bare("*.log");
        let round = |scene: &Scene, round: u32, suffix: &str| {
            for site in 1..=sites {
                let number = round * sites + site;
                scene.append(&format!("site{site}.log{suffix}"), &text(number..=number));
            }
        };
        scene.start();
        round(&scene, 0, "");
        scene.wait(1);
        round(&scene, 1, "");
        for log in (1..=sites).map(|site| format!("site{site}.log")) {
            match copies {
                true => scene.copy(&log, &format!("{log}.1")),
                false => scene.rename(&log, &format!("{log}.1")),
            }
            scene.writer(&log).set_len(0).unwrap();
        }
        round(&scene, 2, "");
        assert!(scene.wait(1).readable);
        // A worker that has not reopened its logs writes on, and nothing changes in the directory.
        round(&scene, 3, if copies { "" } else { ".1" });
        scene.now = scene.now.plus_seconds(1);
        while !scene.poll().caught_up {}

        assert_eq!(scene.sink.lines.len() as u32, 4 * sites, "{sites} {copies}");
        scene.assert_seen(1..=4 * sites);
        assert_eq!(scene.tailer().problems().count(), 0);
        assert_eq!(scene.tailer().totals().lost_files, 0);
    }
}
