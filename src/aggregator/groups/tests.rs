//! A group of made-up nodes, stepped a second at a time through triggers and rollout.

use super::plans::{Plans, TrainingPlan};
use super::record::{Facts, Group, Job, Stage};
use super::rollout::Rollout;
use super::triggers::{Need, Triggers};
use super::{GroupSnapshot, health};
use crate::config::aggregator::AggregatorConfig;
use crate::rpc::proto;
use crate::types::{Drift, Prediction, Score, Target, Timestamp};

const HOUR: i64 = 3600;
const BETTER: Option<(f64, f64)> = Some((0.5, 0.6));
const WORSE: Option<(f64, f64)> = Some((0.6, 0.5));

/// How a node is doing.
#[derive(Clone, Copy)]
struct Signs {
    live_error: f64,
    error_ratio: f64,
    unknown_share: f64,
    cost_ratio: f64,
}

const WELL: Signs = Signs {
    live_error: 0.7,
    error_ratio: 1.0,
    unknown_share: 0.0,
    cost_ratio: 1.0,
};
const DEARER: Signs = Signs {
    cost_ratio: 2.0,
    ..WELL
};
const INACCURATE: Signs = Signs {
    live_error: 1.4,
    ..WELL
};

fn well(_: &Prediction) -> Signs {
    WELL
}

/// The signs of the nodes that run this version.
fn under(version: &str, signs: Signs) -> impl Fn(&Prediction) -> Signs {
    move |node| {
        if node.model.as_deref() == Some(version) {
            signs
        } else {
            WELL
        }
    }
}

struct World {
    config: AggregatorConfig,
    group: Group,
    triggers: Triggers,
    rollout: Rollout,
    now: Timestamp,
    nodes: Vec<Prediction>,
    history_seconds: u32,
    /// The most nodes that have run the newest version at once.
    reach: usize,
}

impl World {
    fn new(nodes: usize) -> Self {
        let node = |number| {
            let mut node = Prediction {
                window_seconds: 1,
                ..Prediction::default()
            };
            node.source.node = format!("web-{number}");
            node
        };
        Self {
            config: AggregatorConfig::default(),
            group: Group::default(),
            triggers: Triggers::default(),
            rollout: Rollout::default(),
            now: Timestamp::from_seconds(100 * HOUR),
            nodes: (0..nodes).map(node).collect(),
            history_seconds: 0,
            reach: 0,
        }
    }

    /// Every node has run "first" for longer than the cool-down.
    fn settled(nodes: usize) -> Self {
        let mut world = Self::new(nodes);
        world.train("first", None);
        assert_eq!(world.run(1000, well), None);
        world
    }

    fn start_job(&mut self) {
        let leased_until = self.now.plus_seconds(15);
        self.group.start_job(Job {
            id: 7,
            reason: "of a test".into(),
            since: None,
            leased_until,
        });
    }

    fn train(&mut self, name: &str, scores: Option<(f64, f64)>) -> Vec<String> {
        self.start_job();
        let first = self.now.plus_seconds(-4 * HOUR);
        let facts = Facts {
            window_seconds: 1,
            first,
            last: self.now,
            knows_cpu: true,
            scores,
        };
        self.reach = 0;
        self.group
            .finish_job(7, (name, &facts), &self.config.training, self.now)
            .unwrap()
    }

    /// Stops early at a need, and says after how many seconds that came.
    fn run(&mut self, seconds: i64, signs: impl Fn(&Prediction) -> Signs) -> Option<(i64, Need)> {
        (1..=seconds).find_map(|second| Some((second, self.tick(&signs)?)))
    }

    fn tick(&mut self, signs: impl Fn(&Prediction) -> Signs) -> Option<Need> {
        self.now = self.now.plus_seconds(1);
        let groups = [(String::new(), TrainingPlan::of(&self.group, 0, 600))].into();
        let plans = Plans {
            training: Some(self.config.training),
            groups,
            ..Plans::default()
        };
        for node in &mut self.nodes {
            let service = proto::Service {
                window_seconds: node.window_seconds,
                ..Default::default()
            };
            let model = Some(plans.assign(&node.source.node, &service).unwrap().model)
                .filter(|name| !name.is_empty());
            let kept = node.outlook.drift.filter(|_| node.model == model);
            (node.model, node.window_start) = (model, self.now);
            let Signs {
                live_error,
                error_ratio,
                unknown_share,
                cost_ratio,
            } = signs(node);
            node.outlook.drift = node.model.as_ref().map(|_| Drift {
                windows: kept.map_or(1, |drift| drift.windows + 1),
                error_ratio: Some(error_ratio),
                unknown_share,
                cost_ratio: Some(cost_ratio),
            });
            node.outlook.scores = vec![Score {
                target: Target::Cpu,
                horizon_seconds: 5,
                mae: live_error,
                last_value_mae: 1.0,
                coverage: 0.8,
            }];
        }
        let newest = self
            .group
            .versions
            .last()
            .map(|version| self.running(&version.name));
        self.reach = self.reach.max(newest.unwrap_or(0));
        let sight = GroupSnapshot {
            now: self.now,
            members: self.nodes.iter().collect(),
            history_seconds: self.history_seconds,
            history_window_seconds: None,
        };
        self.rollout.step(&mut self.group, &sight, &self.config);
        self.triggers.need(&self.group, &sight, &self.config)
    }

    fn running(&self, version: &str) -> usize {
        self.nodes
            .iter()
            .filter(|node| node.model.as_deref() == Some(version))
            .count()
    }

    fn stages(&self) -> Vec<Stage> {
        self.group
            .versions
            .iter()
            .map(|version| version.stage)
            .collect()
    }
}

#[test]
fn the_first_model_waits_for_ten_minutes_of_history_and_goes_to_every_node() {
    let mut world = World::new(3);
    world.history_seconds = 599;
    assert_eq!(world.run(10, well), None);
    world.history_seconds = 600;
    assert!(world.tick(well).unwrap().reason.contains("first model"));
    world.train("first", None);
    assert_eq!(world.tick(well), None);
    assert_eq!(world.running("first"), 3);
}

#[test]
fn each_sign_of_drift_retrains_once_it_has_lasted() {
    for (signs, reason, forgets) in [
        (DEARER, "cost 2.00 times", true),
        (
            Signs {
                cost_ratio: 0.5,
                ..WELL
            },
            "cost 0.50 times",
            true,
        ),
        (
            Signs {
                error_ratio: 2.0,
                ..WELL
            },
            "2.0 times that in validation",
            true,
        ),
        (
            Signs {
                unknown_share: 0.3,
                ..WELL
            },
            "30% of requests",
            false,
        ),
    ] {
        let mut world = World::settled(3);
        let began = world.now.plus_seconds(1);
        let (after, need) = world.run(HOUR, |_| signs).unwrap();
        assert_eq!(after, 600);
        assert!(need.reason.contains(reason), "{need:?}");
        assert_eq!(need.since, forgets.then_some(began));
    }
}

#[test]
fn passing_spikes_and_one_odd_node_are_no_drift() {
    let mut world = World::settled(3);
    for _ in 0..5 {
        assert_eq!(world.run(300, |_| DEARER), None);
        assert_eq!(world.run(300, well), None);
    }
    let one_lies = |node: &Prediction| {
        if node.source.node == "web-0" {
            DEARER
        } else {
            WELL
        }
    };
    assert_eq!(world.run(HOUR, one_lies), None);
}

#[test]
fn an_outage_counts_for_little_towards_drift() {
    let mut world = World::settled(3);
    world.now = world.now.plus_seconds(HOUR);
    assert_eq!(world.run(400, |_| DEARER), None);
}

#[test]
fn an_old_model_is_replaced() {
    let mut world = World::settled(1);
    world.now = world.now.plus_seconds(23 * HOUR);
    let (after, need) = world.run(HOUR, well).unwrap();
    assert_eq!((after, &*need.reason), (HOUR - 1000, "the model was old"));
}

#[test]
fn trainings_that_come_to_nothing_wait_ever_longer_but_an_operator_need_not() {
    let mut world = World::settled(1);
    world.run(HOUR, |_| DEARER).unwrap();
    let mut wait = || {
        world.train("no better", WORSE);
        world.run(5 * HOUR, |_| DEARER).unwrap().0
    };
    assert_eq!(
        [(); 6].map(|()| wait()),
        [900, 1800, 3600, 7200, 14_400, 14_400]
    );
    assert_eq!(world.reach, 0);

    world.train("no better", WORSE);
    world.group.request_training("asked").unwrap();
    assert_eq!(world.tick(well).unwrap().reason, "asked");
}

#[test]
fn a_job_is_taken_over_once_its_lease_ends_and_its_late_result_is_refused() {
    let mut world = World::settled(1);
    world.start_job();
    assert_eq!(world.run(60, well).unwrap().0, 16);
    let facts = Facts::default();
    assert!(
        world
            .group
            .finish_job(8, ("late", &facts), &world.config.training, world.now)
            .is_err()
    );
}

#[test]
fn a_good_model_goes_to_a_few_nodes_and_then_to_all() {
    let mut world = World::settled(40);
    world.train("second", BETTER);
    world.run(300, well);
    assert_eq!(world.reach, 2);
    world.run(60, well);
    assert_eq!(
        (world.running("second"), world.stages()),
        (40, vec![Stage::Retired, Stage::Current])
    );
    world.run(1800, well);
    assert_eq!(world.group.trial, None);
}

#[test]
fn a_model_that_harms_its_canaries_gets_no_further() {
    for (nodes, canaries) in [(1, 1), (2, 1), (60, 3)] {
        // The ensemble may hide a bad model from the live error, but not from the costs.
        for signs in [INACCURATE, DEARER] {
            let mut world = World::settled(nodes);
            world.train("bad", BETTER);
            world.run(200, under("bad", signs));
            assert_eq!((world.reach, world.running("first")), (canaries, nodes));
            assert_eq!(world.stages(), [Stage::Current, Stage::RolledBack]);
        }
    }
}

#[test]
fn trouble_on_every_node_is_not_blamed_on_the_canary() {
    let mut world = World::settled(10);
    world.train("second", BETTER);
    world.run(10, well);
    world.run(900, |_| INACCURATE);
    assert_eq!(world.running("second"), 10);
}

#[test]
fn a_model_that_turns_bad_on_probation_is_rolled_back() {
    let mut world = World::settled(10);
    world.train("second", BETTER);
    world.run(600, well);
    world.run(200, under("second", INACCURATE));
    assert_eq!((world.reach, world.running("first")), (10, 10));
    assert!(world.group.versions[1].note.contains("live error was 1.40"));
}

#[test]
fn a_model_whose_canary_falls_silent_is_withdrawn() {
    let mut world = World::settled(5);
    world.train("fatal", BETTER);
    world.run(2, well);
    world
        .nodes
        .retain(|node| node.model.as_deref() != Some("fatal"));
    world.reach = 0;
    world.run(1400, well);
    assert_eq!(
        (world.reach, world.stages()),
        (0, vec![Stage::Current, Stage::RolledBack])
    );
}

/// Starts the nodes that run this version again, with nothing learned.
fn kill(world: &mut World, version: &str) {
    let nodes = world.nodes.iter_mut();
    let killed = nodes.filter(|node| node.model.as_deref() == Some(version));
    killed.for_each(|node| node.outlook.drift = None);
}

#[test]
fn a_killed_canarys_cold_start_is_not_blamed_on_the_model_but_its_misfit_is() {
    let cold = Signs {
        error_ratio: 3.2,
        ..INACCURATE
    };
    for (nodes, kills_aggregator) in [(1, true), (3, false), (3, true)] {
        for is_bad in [false, true] {
            let mut world = World::settled(nodes);
            world.train("second", BETTER);
            world.run(60, well);
            kill(&mut world, "second");
            let canary = world.group.trial.as_ref().unwrap().canaries[0].clone();
            let one_is_cold = |node: &Prediction| match node.source.node == canary {
                true => cold,
                false => WELL,
            };
            if kills_aggregator {
                world.rollout = Rollout::default();
            }
            match is_bad {
                true => world.run(610, under("second", DEARER)),
                false => world.run(1200, one_is_cold),
            };
            let stage = if is_bad {
                Stage::RolledBack
            } else {
                Stage::Current
            };
            assert_eq!(world.stages()[1], stage);
        }
    }
}

#[test]
fn a_model_whose_canary_keeps_crashing_is_withdrawn() {
    let mut world = World::settled(5);
    world.train("fatal", BETTER);
    for _ in 0..17 {
        world.run(100, well);
        kill(&mut world, "fatal");
    }
    assert_eq!((world.reach, world.stages()[1]), (1, Stage::RolledBack));
}

#[test]
fn an_aggregator_that_was_down_or_a_leaping_clock_does_not_run_out_a_canarys_time() {
    for restarts in [false, true] {
        let mut world = World::settled(3);
        world.train("second", BETTER);
        world.run(60, well);
        world.now = world.now.plus_seconds(HOUR);
        if restarts {
            world.rollout = Rollout::default();
        }
        world.run(610, well);
        assert_eq!(world.stages(), [Stage::Retired, Stage::Current]);
    }
}

#[test]
fn a_pin_holds_through_drift_and_a_rollback_returns_to_the_model_before() {
    let mut world = World::settled(3);
    world.train("rejected", WORSE);
    assert!(world.group.pin("unknown").is_err());
    world.group.pin("rejected").unwrap();
    assert_eq!(world.run(HOUR, |_| DEARER), None);
    assert_eq!(world.running("rejected"), 3);
    assert!(world.group.request_training("asked").is_err());

    world
        .group
        .roll_back("asked", &world.config.training, world.now)
        .unwrap();
    world.tick(well);
    assert_eq!(world.running("first"), 3);
}

#[test]
fn a_node_with_other_windows_gets_no_model() {
    let mut world = World::settled(3);
    world.nodes[0].window_seconds = 5;
    assert_eq!(world.tick(well), None);
    assert_eq!(world.running("first"), 2);
}

#[test]
fn old_versions_are_forgotten_but_never_the_current_one() {
    let mut world = World::settled(1);
    let forgotten: Vec<_> = (0..13)
        .flat_map(|number| world.train(&number.to_string(), WORSE))
        .collect();
    assert_eq!(forgotten, ["0", "1"]);
    assert_eq!(world.group.at(Stage::Current).unwrap().name, "first");
}

#[test]
fn a_record_of_the_first_format_opens() {
    let group = Group::from_bytes(include_bytes!("../../../tests/fixtures/group-v1.bin")).unwrap();
    assert_eq!(group.at(Stage::Current).unwrap().name, "first");
    assert_eq!(group.at(Stage::Canary).unwrap().facts.scores, BETTER);
    let before = health::Health {
        error: Some(0.7),
        misfit: 1.0 / 1.3,
    };
    assert_eq!(group.trial.unwrap().before, Some(before));
}
