use super::*;

const PATIENCE: Duration = Duration::from_secs(30);

impl Scene {
    fn next_wait(&mut self, scheduler: &mut PollScheduler, seconds: i64) -> Duration {
        self.now = self.now.plus_seconds(seconds);
        self.poll();
        scheduler.next_wait(self.now, &mut self.tailer)
    }

    fn fall_quiet(&mut self, scheduler: &mut PollScheduler) {
        let mut waits = std::iter::repeat_with(|| self.next_wait(scheduler, 1)).take(20);
        assert!(waits.any(|wait| wait > Duration::from_secs(1)));
    }
}

#[test]
fn a_write_rings_only_while_the_log_is_quiet() {
    let mut scene = Scene::new("access.log");
    let mut scheduler = PollScheduler::new(&scene.patterns).unwrap();
    scene.fall_quiet(&mut scheduler);
    scene.write(1..=1);
    scheduler.doorbell().recv_timeout(PATIENCE).unwrap();

    assert!(scene.next_wait(&mut scheduler, 0) < Duration::from_secs(1));
    scene.write(2..=2);
    assert!(!scheduler.is_listening());
    scene.assert_seen(1..=2);
}

#[test]
fn a_new_file_rings_and_is_read_without_waiting_for_the_timer() {
    let mut scene = Scene::bare("*.log");
    scene.start();
    let mut scheduler = PollScheduler::new(&scene.patterns).unwrap();
    scene.fall_quiet(&mut scheduler);
    scene.write(1..=3);
    scheduler.doorbell().recv_timeout(PATIENCE).unwrap();

    assert_eq!(scene.next_wait(&mut scheduler, 0), Duration::ZERO);
    scene.poll();
    assert_eq!(scene.sink.lines.len(), 3);
}

#[test]
fn idle_files_are_left_alone_before_and_after_they_are_deleted() {
    let mut scene = Scene::bare("*.log");
    let names = Vec::from_iter((0..20).map(|number| format!("site{number}.log")));
    names.iter().for_each(|name| scene.append(name, ""));
    scene.start();
    let mut scheduler = PollScheduler::new(&scene.patterns).unwrap();
    let mut stay_quiet = |scene: &mut Scene| {
        scene.fall_quiet(&mut scheduler);
        let waits = (0..70).map(|_| scene.next_wait(&mut scheduler, 1));
        // Each deletion's event may still be on its way.
        assert!(waits.filter(|&wait| wait < Duration::from_secs(1)).count() <= names.len());
    };
    stay_quiet(&mut scene);
    names.iter().for_each(|name| scene.remove(name));
    stay_quiet(&mut scene);
    assert_eq!(scene.tailer().open_files(), 0);
}
