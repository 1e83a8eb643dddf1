use super::*;

fn batch(filler: u8) -> SealedBatch {
    SealedBatch {
        service: "web".into(),
        group: "shop".into(),
        windows: vec![filler; 1000],
    }
}

fn position(saved: &[u8]) -> [Position; 1] {
    [Position {
        service: "web".into(),
        saved: saved.into(),
    }]
}

fn fillers(spool: &mut Spool) -> Vec<u8> {
    spool
        .unsent(usize::MAX)
        .unwrap()
        .into_iter()
        .map(|(_, batch)| batch.windows[0])
        .collect()
}

fn state() -> (tempfile::TempDir, StateDir) {
    let directory = tempfile::tempdir().unwrap();
    let state = StateDir::open(directory.path()).unwrap();
    (directory, state)
}

#[test]
fn batches_stay_until_acknowledged_and_no_sequence_is_used_twice() {
    let (_directory, state) = state();
    let mut spool = Spool::open(&state, 1 << 20).unwrap();
    let instance = spool.instance().to_owned();
    spool
        .commit(&position(b"first"), &[batch(1), batch(2)])
        .unwrap();
    drop(spool);

    let mut spool = Spool::open(&state, 1 << 20).unwrap();
    assert_eq!(spool.instance(), instance);
    assert_eq!(spool.position("web").unwrap().unwrap(), b"first");
    assert_eq!(spool.unsent(1).unwrap(), [(1, batch(1))]);
    spool.acknowledge(&instance, 2);
    spool.commit(&position(b"second"), &[]).unwrap();
    assert_eq!(spool.bytes(), 0);
    spool.commit(&position(b"third"), &[batch(3)]).unwrap();
    assert_eq!(fillers(&mut spool), [3]);
}

#[test]
fn a_restored_copy_reuses_no_sequence() {
    let (_directory, state) = state();
    let next_sequence = || {
        let mut spool = Spool::open(&state, 1 << 20).unwrap();
        spool.commit(&[], &[batch(1)]).unwrap();
        spool.unsent(usize::MAX).unwrap().pop().unwrap().0
    };
    next_sequence();
    let path = state.path().join(SCHEMA.file);
    let snapshot = std::fs::read(&path).unwrap();
    let used = next_sequence();
    std::fs::write(&path, snapshot).unwrap();
    assert!(next_sequence() > used);
}

#[test]
fn a_full_spool_drops_its_oldest_batches_and_says_how_many() {
    let (_directory, state) = state();
    let mut spool = Spool::open(&state, 2500).unwrap();
    assert_eq!(spool.commit(&[], &[batch(1), batch(2)]).unwrap(), 0);
    assert_eq!(
        spool.commit(&[], &[batch(3), batch(4), batch(5)]).unwrap(),
        3
    );
    assert_eq!(fillers(&mut spool), [4, 5]);
}

#[test]
fn a_commit_that_does_not_fit_the_disk_changes_nothing() {
    let (_directory, state) = state();
    let mut spool = Spool::open(&state, 1 << 20).unwrap();
    spool.commit(&position(b"first"), &[batch(1)]).unwrap();
    let db = spool.database.connect().unwrap();
    db.pragma_update(None, "max_page_count", 1).unwrap();

    let error = spool
        .commit(&position(b"second"), &vec![batch(2); 50])
        .unwrap_err();

    assert!(format!("{error:#}").contains("disk is full"), "{error:#}");
    assert_eq!(spool.position("web").unwrap().unwrap(), b"first");
    assert_eq!((fillers(&mut spool), spool.bytes()), (vec![1], 1000));
}

const PAGE: usize = 4096;

fn has_damaged_copy(state: &StateDir) -> bool {
    let mut entries = state.path().read_dir().unwrap().flatten();
    entries.any(|entry| {
        entry
            .file_name()
            .to_string_lossy()
            .starts_with("agent.db.damaged-")
    })
}

/// A closed spool of 60 batches from 20 commits: its instance, those batches and its file.
fn filled() -> (String, Vec<(u64, SealedBatch)>, Vec<u8>) {
    let (_directory, state) = state();
    let mut spool = Spool::open(&state, 1 << 20).unwrap();
    for first in (0..60).step_by(3) {
        let batches = [first, first + 1, first + 2].map(batch);
        spool.commit(&position(b"first"), &batches).unwrap();
    }
    let (instance, all) = (
        spool.instance().to_owned(),
        spool.unsent(usize::MAX).unwrap(),
    );
    drop(spool);
    (
        instance,
        all,
        std::fs::read(state.path().join(SCHEMA.file)).unwrap(),
    )
}

#[test]
fn any_one_bad_page_costs_only_what_lay_on_it() {
    let (instance, all, whole) = filled();
    let (mut lost_positions, mut lost_batches) = (0, 0);
    // The first page names the tables.
    for page in 1..whole.len() / PAGE {
        let (_directory, state) = state();
        let mut file = whole.clone();
        file[page * PAGE..][..PAGE].fill(0xA5);
        std::fs::write(state.path().join(SCHEMA.file), file).unwrap();

        let mut spool = Spool::open(&state, 1 << 20).unwrap();

        assert!(has_damaged_copy(&state), "page {page}");
        let kept = spool.unsent(usize::MAX).unwrap();
        assert!(kept.iter().all(|batch| all.contains(batch)), "page {page}");
        assert_eq!(
            spool.instance() == instance,
            !kept.is_empty(),
            "page {page}"
        );
        lost_batches += usize::from(kept.len() < all.len() - 4);
        let has_position = spool.position("web").unwrap().is_some();
        assert_eq!(spool.has_lost_positions(), !has_position, "page {page}");
        lost_positions += usize::from(!has_position);

        spool.commit(&[], &[batch(99)]).unwrap();
        let (sequence, _) = spool.unsent(usize::MAX).unwrap().pop().unwrap();
        assert!(kept.is_empty() || sequence > all[59].0, "page {page}");
    }
    // Only the root of each table takes more with it than four batches.
    assert_eq!((lost_positions, lost_batches), (1, 1));
}

#[test]
fn pages_that_go_bad_while_it_runs_hold_up_no_other_batch() {
    use std::os::unix::fs::FileExt;

    let (instance, all, whole) = filled();
    let (_directory, state) = state();
    let path = state.path().join(SCHEMA.file);
    std::fs::write(&path, &whole).unwrap();
    let mut spool = Spool::open(&state, 1 << 20).unwrap();
    let file = std::fs::File::options().write(true).open(path).unwrap();
    for filler in [10, 45] {
        let at = whole
            .windows(1000)
            .position(|bytes| bytes == [filler; 1000]);
        let page = at.unwrap() / PAGE * PAGE;
        file.write_all_at(&[0; PAGE], page as u64).unwrap();
    }
    let db = spool.database.connect().unwrap();
    db.execute_batch("PRAGMA shrink_memory").unwrap();

    let kept = spool.unsent(usize::MAX).unwrap();

    assert!((52..=54).contains(&kept.len()), "{}", kept.len());
    assert!(kept.iter().all(|batch| all.contains(batch)));
    assert_eq!(
        (spool.instance(), spool.bytes()),
        (&*instance, 1000 * kept.len() as u64)
    );
    assert_eq!(spool.position("web").unwrap().unwrap(), b"first");
}

#[test]
fn a_cut_database_keeps_its_start() {
    let (instance, all, whole) = filled();
    let (_directory, state) = state();
    std::fs::write(
        state.path().join(SCHEMA.file),
        &whole[..whole.len() - 5 * PAGE],
    )
    .unwrap();

    let mut spool = Spool::open(&state, 1 << 20).unwrap();

    assert_eq!(spool.instance(), instance);
    assert_eq!(spool.unsent(usize::MAX).unwrap()[..30], all[..30]);
}

#[test]
fn an_emptied_database_is_noticed_and_an_unused_one_is_not() {
    let (_directory, state) = state();
    drop(Spool::open(&state, 1 << 20).unwrap());
    assert!(!Spool::open(&state, 1 << 20).unwrap().has_lost_positions());
    std::fs::write(state.path().join(SCHEMA.file), "").unwrap();
    assert!(Spool::open(&state, 1 << 20).unwrap().has_lost_positions());
    assert!(has_damaged_copy(&state));
}

#[test]
fn a_sequence_from_a_clock_far_ahead_loses_no_batch() {
    let (_directory, state) = state();
    let mut spool = Spool::open(&state, 1 << 20).unwrap();
    spool.commit(&[], &[batch(1)]).unwrap();
    let ahead = daemon::now().plus_seconds(365 * 86_400).micros();
    let db = spool.database.connect().unwrap();
    db.execute("UPDATE sqlite_sequence SET seq = ?", [ahead])
        .unwrap();
    spool.commit(&[], &[batch(2)]).unwrap();
    spool.commit(&[], &[batch(3)]).unwrap();
    assert_eq!(fillers(&mut spool), [1, 2, 3]);
}
