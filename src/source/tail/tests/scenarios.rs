use std::io::{Seek, SeekFrom};
use std::os::unix::fs::symlink;

use super::*;

/// Rotation must work whether or not the pattern also matches the rotated files.
const PATTERNS: [&str; 2] = ["access.log", "access.log*"];

#[test]
fn a_renamed_file_is_read_until_its_writers_move_on() {
    for mut scene in PATTERNS.map(Scene::new) {
        let mut old = scene.writer("access.log");
        scene.write(1..=10);
        scene.rename("access.log", "access.log.1");
        scene.append("access.log", "");
        scene.wait(1);
        scene.wait(600);
        for number in 11..=20 {
            old.write_all(text(number..=number).as_bytes()).unwrap();
            scene.write(number + 10..=number + 10);
            scene.wait(10);
        }
        scene.assert_seen(1..=30);
    }
}

#[test]
fn generations_are_read_in_order_and_each_poll_is_bounded() {
    let mut scene = Scene::new("access.log");
    scene.write(1..=40_000);
    scene.rename("access.log", "access.log.1");
    scene.write(40_001..=40_010);
    let progress = scene.poll();
    assert!(
        !progress.caught_up && progress.bytes < 5 << 20,
        "{progress:?}"
    );
    scene.assert_seen(1..=40_010);
    assert_eq!(scene.sink.lines.last(), Some(&line(40_010)));
}

#[test]
fn a_compressed_file_is_not_read_again_and_its_original_is_closed() {
    for mut scene in PATTERNS.map(Scene::new) {
        scene.write(1..=20);
        scene.rename("access.log", "access.log.1");
        scene.write(21..=30);
        scene.wait(1);
        scene.pack("access.log.1", "gz");
        scene.wait(1);
        scene.remove("access.log.1");
        scene.wait(1);
        scene.wait(5);
        assert_eq!(scene.tailer().open_files(), 1);
        scene.assert_seen(1..=30);
        scene.stop();
        scene.start();
        scene.assert_seen(1..=30);
    }
}

#[test]
fn a_log_with_a_dated_name_is_known_once_compressed() {
    for mut scene in ["access-*", "access-*.log"].map(Scene::bare) {
        scene.start();
        scene.append("access-20260115.log", &text(1..=20));
        scene.append("access-20260116.log", &text(21..=40));
        scene.wait(1);
        scene.compress("access-20260115.log", "gz");
        scene.wait(1);
        scene.wait(90);
        scene.assert_seen(1..=40);

        scene.stop();
        scene.append("access-20260116.log", &text(41..=50));
        scene.append("access-20260117.log", &text(51..=60));
        scene.compress("access-20260116.log", "gz");
        scene.start();
        scene.assert_seen(1..=60);
        assert_eq!(scene.tailer().totals().lost_files, 0);
    }
}

#[test]
fn copytruncate_loses_nothing_that_reached_the_copy() {
    for mut scene in PATTERNS.map(Scene::new) {
        scene.write(1..=15);
        scene.wait(1);
        scene.write(16..=20);
        scene.copy("access.log", "access.log.1");
        scene.truncate();
        scene.write(21..=30);
        scene.assert_seen(1..=30);
        assert_eq!(scene.tailer().totals().truncations, 1);
    }
}

#[test]
fn a_copy_that_is_behind_the_reader_is_not_read() {
    for mut scene in PATTERNS.map(Scene::new) {
        scene.write(1..=15);
        scene.copy("access.log", "access.log.1");
        scene.write(16..=20);
        scene.wait(1);
        scene.truncate();
        scene.write(21..=30);
        scene.assert_seen(1..=30);
    }
}

#[test]
fn a_file_that_regrew_unseen_is_read_from_its_start() {
    let mut scene = Scene::new("access.log");
    scene.write(1..=10);
    scene.wait(1);
    scene.truncate();
    scene.write(11..=30);
    scene.assert_seen(1..=30);
}

#[test]
fn the_hole_after_a_truncation_is_skipped() {
    let mut scene = Scene::new("access.log");
    let mut writer = File::options()
        .write(true)
        .open(scene.path("access.log"))
        .unwrap();
    writer.write_all(text(1..=20).as_bytes()).unwrap();
    scene.wait(1);
    scene.truncate();
    writer.seek(SeekFrom::Start((64 << 20) + 17)).unwrap();
    writer.write_all(text(21..=30).as_bytes()).unwrap();
    scene.assert_seen(1..=30);
    scene.stop();
    scene.start();
    scene.assert_seen(1..=30);
}

#[test]
fn a_swapped_link_is_followed_even_across_a_restart() {
    for link in [symlink::<PathBuf, PathBuf>, fs::hard_link] {
        let mut scene = Scene::bare("access.log");
        fs::create_dir(scene.path("real")).unwrap();
        let point = |scene: &Scene, name: &str| {
            scene.append(name, "");
            link(scene.path(name), scene.path("new")).unwrap();
            scene.rename("new", "access.log");
        };
        point(&scene, "real/a");
        scene.start();
        scene.write(1..=15);
        point(&scene, "real/b");
        scene.write(16..=30);
        scene.assert_seen(1..=30);
        scene.stop();
        point(&scene, "real/c");
        scene.write(31..=40);
        scene.start();
        scene.assert_seen(1..=40);
    }
}

#[test]
fn a_file_replaced_during_downtime_is_read_from_its_start() {
    // Whether a deleted inode is used again is up to the filesystem. Emptying it looks the same.
    for keeps_inode in [false, true] {
        let mut scene = Scene::new("access.log");
        scene.write(1..=10);
        scene.wait(1);
        scene.stop();
        match keeps_inode {
            true => scene.truncate(),
            false => scene.remove("access.log"),
        }
        scene.write(11..=30);
        scene.start();
        scene.assert_seen(1..=30);
        assert_eq!(scene.tailer().totals().lost_files, 1);
    }
}

#[test]
fn files_rotated_and_compressed_during_downtime_are_found() {
    for mut scene in PATTERNS.map(Scene::new) {
        scene.write(1..=9_000);
        scene.wait(1);
        scene.stop();
        for (numbers, name, extension) in [
            (9_001..=9_100, "access.log.2", "gz"),
            (9_101..=9_200, "access.log.1", "zst"),
        ] {
            scene.write(numbers);
            scene.rename("access.log", name);
            scene.compress(name, extension);
        }
        scene.write(9_201..=9_300);
        scene.start();
        scene.assert_seen(1..=9_300);
        assert_eq!(scene.tailer().totals().lost_files, 0);
    }
}

#[test]
fn a_file_given_any_name_during_downtime_is_found_by_inode() {
    let mut scene = Scene::new("access.log");
    scene.write(1..=10);
    scene.wait(1);
    scene.stop();
    scene.write(11..=20);
    scene.rename("access.log", "before-the-upgrade");
    scene.write(21..=30);
    scene.start();
    scene.assert_seen(1..=30);
}

#[test]
fn a_log_starts_at_its_last_whole_line_and_its_past_stays_unread() {
    for mut scene in PATTERNS.map(Scene::bare) {
        scene.append("access.log.2", &text(100..=120));
        scene.compress("access.log.2", "gz");
        scene.append("access.log.1", &text(121..=140));
        let rest = text(1..=30);
        scene.append("access.log", &(text(141..=160) + &rest[..9]));
        scene.start();
        scene.stop();
        scene.append("access.log", &rest[9..]);
        scene.rename("access.log.2.gz", "access.log.3.gz");
        scene.rename("access.log.1", "access.log.2");
        scene.compress("access.log.2", "gz");
        scene.start();
        scene.assert_seen(1..=30);
    }
}

#[test]
fn from_start_reads_what_the_pattern_matches_once() {
    let mut scene = Scene::bare("access.log*");
    scene.append("access.log.1", &text(1..=20));
    scene.compress("access.log.1", "gz");
    scene.write(21..=30);
    scene.tailer = Tailer::open(&scene.patterns, None, true).ok();
    scene.assert_seen(1..=30);
    scene.tailer = Tailer::open(
        &scene.patterns,
        Some(scene.tailer.take().unwrap().offsets()),
        true,
    )
    .ok();
    scene.assert_seen(1..=30);
}

#[test]
fn a_pattern_added_later_starts_at_its_end() {
    let mut scene = Scene::new("access.log");
    scene.append("shop.log", &text(100..=120));
    scene.stop();
    scene.write(1..=10);
    scene
        .patterns
        .push(scene.path("shop.log").display().to_string());
    scene.start();
    scene.append("shop.log", &text(11..=30));
    scene.assert_seen(1..=30);
}

#[test]
fn other_logs_in_the_directory_are_left_alone() {
    let mut scene = Scene::new("access.log");
    for name in ["access-8080.log", "access.log.errors", "error.log.1"] {
        scene.append(name, &text(100..=120));
    }
    scene.write(1..=30);
    scene.assert_seen(1..=30);
}

#[test]
fn logs_with_the_same_lines_are_all_counted() {
    let mut scene = Scene::new("*.log");
    scene.write(1..=30);
    scene.wait(1);
    scene.append("shop.log", &text(1..=30));
    scene.rename("access.log", "access.log.1");
    scene.write(1..=30);
    scene.wait(1);
    assert_eq!(scene.sink.lines.len(), 90);
}

#[test]
fn a_missing_file_is_reported_and_then_read_from_its_start() {
    let mut scene = Scene::bare("later/access.log");
    scene.start();
    assert!(!scene.wait(5).readable);
    let problem = scene.tailer().problems().next().unwrap().to_string();
    assert!(
        problem.contains("later/access.log: No such file"),
        "{problem}"
    );
    fs::create_dir(scene.path("later")).unwrap();
    scene.append("later/access.log", &text(1..=30));
    assert!(scene.wait(1).readable);
    assert_eq!(scene.tailer().problems().count(), 0);
    scene.assert_seen(1..=30);
}

#[test]
fn the_moment_between_a_rename_and_the_new_file_is_no_problem() {
    let mut scene = Scene::new("access.log");
    scene.wait(1);
    scene.wait(60);
    scene.rename("access.log", "access.log.1");
    for (seconds, is_missed) in [(2, false), (5, true)] {
        assert_eq!(scene.wait(seconds).readable, !is_missed);
        assert_eq!(scene.tailer().problems().count(), usize::from(is_missed));
    }
}

#[test]
fn a_deleted_file_is_read_while_it_is_written_and_then_closed() {
    let mut scene = Scene::new("access.log");
    let mut writer = scene.writer("access.log");
    scene.remove("access.log");
    scene.wait(1);
    scene.wait(30);
    writer
        .write_all(text(1..=30).trim_end().as_bytes())
        .unwrap();
    assert!(scene.wait(1).readable);
    assert!(!scene.wait(60).readable);
    assert_eq!(scene.tailer().open_files(), 0);
    scene.assert_seen(1..=30);
}

#[test]
fn a_partial_line_waits_for_its_rest() {
    let mut scene = Scene::new("access.log");
    let (all, cut) = (text(1..=30), text(1..=9).len() + 50);
    scene.append("access.log", &all[..cut]);
    scene.assert_seen(1..=9);
    assert_eq!(scene.sink.pauses, 1);
    for index in cut..all.len() {
        scene.append("access.log", &all[index..=index]);
        scene.poll();
    }
    scene.assert_seen(1..=30);
}

#[test]
fn an_endless_line_is_passed_with_its_cursor_saved() {
    let mut scene = Scene::new("access.log");
    scene.write(1..=10);
    scene.append("access.log", &"y".repeat(3 << 20));
    scene.wait(1);
    scene.stop();
    scene.start();
    scene.append("access.log", "yyy\n");
    scene.write(11..=30);
    scene.assert_seen(1..=30);
    assert_eq!(scene.sink.overlong, 1);
}

#[test]
fn what_is_no_regular_file_is_refused_without_opening_it() {
    let mut scene = Scene::bare("access.log");
    symlink("/dev/null", scene.path("access.log")).unwrap();
    scene.start();
    let problem = scene.tailer().problems().next().unwrap().to_string();
    assert!(problem.ends_with("not a regular file"), "{problem}");
}

#[test]
fn offsets_of_version_1_still_find_their_place() {
    let mut scene = Scene::bare("access.log");
    let fixture = include_str!("../../../../tests/fixtures/offsets-v1.json");
    let fixture = fixture.replace("/var/log/nginx", scene.directory.path().to_str().unwrap());
    scene.write(1..=30);
    scene.tailer = Tailer::open(
        &scene.patterns,
        serde_json::from_str(&fixture).unwrap(),
        false,
    )
    .ok();
    scene.assert_seen(21..=30);

    let newer = serde_json::from_str(&fixture.replace("\"version\": 1", "\"version\": 2")).unwrap();
    let error = Tailer::<bool>::open(&scene.patterns, newer, false)
        .err()
        .unwrap();
    assert!(error.to_string().contains("version 2"), "{error}");
}
