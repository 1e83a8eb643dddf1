//! The other names and places that rotation is set up to use.

use super::*;

#[test]
fn a_copy_under_any_dateformat_is_not_counted_again() {
    for mark in ["-2026W03-1768471200", "20260115", "-week03"] {
        let (mut scene, rotated) = (Scene::new("access.log*"), format!("access.log{mark}"));
        scene.write(1..=15);
        scene.wait(1);
        scene.write(16..=20);
        scene.copy("access.log", &rotated);
        scene.truncate();
        scene.write(21..=30);
        scene.wait(1);
        scene.compress(&rotated, "gz");
        scene.assert_seen(1..=30);
    }
}

#[test]
fn generations_named_before_the_extension_are_found_and_other_logs_are_not() {
    for lines_before in [0, 10] {
        let mut scene = Scene::bare("access.log");
        scene.append("access.3.log", &text(100..=120));
        scene.stamp("access.3.log", -100);
        scene.append("access.log", "");
        scene.start();
        scene.write(1..=lines_before);
        scene.wait(1);
        scene.stop();
        for (numbers, name, age) in [
            (lines_before + 1..=15, "access.2.log", -20),
            (16..=20, "access.1.log", -10),
        ] {
            scene.write(numbers);
            scene.rename("access.log", name);
            scene.stamp(name, age);
        }
        scene.append("access-8080.log", &text(121..=140));
        scene.write(21..=30);
        scene.start();
        scene.assert_seen(1..=30);
    }
}

#[test]
fn a_copy_in_another_directory_is_found() {
    for olddir in ["nginx/old", "archive", "archive/nginx"] {
        let mut scene = Scene::bare("nginx/access.log");
        for directory in ["nginx", olddir] {
            fs::create_dir_all(scene.path(directory)).unwrap();
        }
        scene.start();
        scene.append("nginx/access.log", &text(1..=10));
        scene.wait(1);
        for (numbers, generation) in [(11..=15, 2), (16..=20, 1)] {
            let copy = format!("{olddir}/access.log.{generation}");
            scene.append("nginx/access.log", &text(numbers));
            scene.copy("nginx/access.log", &copy);
            scene.stamp(&copy, 10 - generation);
            scene.writer("nginx/access.log").set_len(0).unwrap();
        }
        scene.append("nginx/access.log", &text(21..=30));
        scene.assert_seen(1..=30);
        assert_eq!(scene.tailer().totals().lost_files, 0, "{olddir}");
    }
}

#[test]
fn generations_that_were_moved_away_between_two_polls_are_found() {
    for is_packed in [false, true] {
        let mut scene = Scene::new("access.log");
        fs::create_dir(scene.path("old")).unwrap();
        scene.write(1..=10);
        scene.wait(1);
        for (numbers, name, age) in [
            (11..=15, "old/access.log.2", 1),
            (16..=20, "old/access.log.1", 2),
        ] {
            scene.write(numbers);
            scene.rename("access.log", name);
            if is_packed {
                scene.compress(name, "gz");
            }
            scene.stamp(
                &format!("{name}{}", if is_packed { ".gz" } else { "" }),
                age,
            );
        }
        scene.write(21..=30);
        scene.assert_seen(1..=30);
    }
}

#[test]
fn a_truncation_without_a_copy_is_counted_as_a_loss() {
    let mut scene = Scene::new("access.log");
    // Another log's lasting problem must not hide it.
    scene
        .patterns
        .push(scene.path("never.log").display().to_string());
    scene.start();
    scene.write(1..=10);
    scene.wait(1);
    scene.truncate();
    scene.wait(1);
    assert_eq!(scene.tailer().totals().lost_files, 1);
}

#[test]
fn the_file_that_the_kubelet_is_compressing_is_left_alone() {
    let (mut scene, rotated) = (Scene::new("access.log*"), "access.log.20260115-100000");
    scene.write(1..=20);
    scene.rename("access.log", rotated);
    scene.write(21..=30);
    scene.wait(1);
    scene.pack(rotated, "gz");
    scene.rename(&format!("{rotated}.gz"), &format!("{rotated}.tmp"));
    scene.assert_seen(1..=30);
    scene.rename(&format!("{rotated}.tmp"), &format!("{rotated}.gz"));
    scene.remove(rotated);
    scene.assert_seen(1..=30);
}

#[test]
fn xz_and_bzip2_are_read() {
    let mut scene = Scene::bare("access.log*");
    let xz = include_bytes!("../../../../tests/cases/packed/lines-1-to-10.xz");
    fs::write(scene.path("access.log.2.xz"), xz).unwrap();
    let file = File::create(scene.path("access.log.1.bz2")).unwrap();
    let mut bzip2 = bzip2::write::BzEncoder::new(file, bzip2::Compression::fast());
    bzip2.write_all(text(11..=20).as_bytes()).unwrap();
    bzip2.finish().unwrap();
    scene.write(21..=30);
    scene.tailer = Tailer::open(&scene.patterns, None, true).ok();
    scene.assert_seen(1..=30);
}

#[test]
fn only_a_log_that_has_been_there_is_missed() {
    let mut scene = Scene::new("access.log");
    for name in ["shop.log", "never.log"] {
        scene.patterns.push(scene.path(name).display().to_string());
    }
    scene.append("shop.log", "");
    scene.start();
    assert!(scene.wait(1).readable);
    scene.remove("shop.log");
    scene.wait(1);
    assert!(!scene.wait(10).readable);
    scene.append("shop.log", "");
    assert!(scene.wait(1).readable);
}
