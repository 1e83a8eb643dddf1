//! Which templates a group's model knows, and which of them get inputs of their own.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::sample::TrainingSample;
use crate::costs::vocabulary::Vocabulary;
use crate::model::Preset;
use crate::templates::{Rules, generalise};
use crate::types::{Template, TemplateId};

/// The templates that a model can name, the bytes of their text, and their other names.
const MAX_TEMPLATES: usize = 16_384;
const MAX_TEXT_BYTES: usize = 2 << 20;
const MAX_ALIASES: usize = 65_536;

#[derive(Clone, Copy, Default)]
struct TemplateUsage {
    nodes: usize,
    windows: u64,
    /// Its share of each node's requests, in billionths: the sum over nodes, and the largest.
    share: u64,
    top_share: u64,
}

impl TemplateUsage {
    fn add(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.windows += other.windows;
        self.share += other.share;
        self.top_share = self.top_share.max(other.top_share);
    }
}

pub fn choose(sample: &TrainingSample, preset: Preset) -> Vocabulary {
    let most_inputs = preset.settings().most_templates;
    let has_input = |template: &Template, usage: &TemplateUsage| {
        (preset.settings().has_input)(template, usage.windows)
    };
    let seen = usage(sample);
    let renamed = merge_routes(&seen, sample.nodes.len(), most_inputs);
    let mut merged: HashMap<&Template, TemplateUsage> = HashMap::new();
    for (template, &usage) in &seen {
        merged
            .entry(renamed.get(&template.id()).unwrap_or(template))
            .or_default()
            .add(usage);
    }

    // What several nodes have seen comes first, so one node's flood of templates displaces nothing.
    let mut ranked: Vec<_> = merged.into_iter().collect();
    ranked.sort_by_cached_key(|(template, usage)| {
        (
            Reverse((has_input(template, usage), usage.nodes > 1, usage.share)),
            template.id(),
        )
    });
    let mut text_bytes = 0;
    let fitting = ranked
        .iter()
        .take(MAX_TEMPLATES)
        .take_while(|(template, _)| {
            text_bytes += template.text().len();
            text_bytes <= MAX_TEXT_BYTES
        });
    ranked.truncate(fitting.count());

    let own_slots = ranked
        .iter()
        .take(most_inputs)
        .filter(|(template, usage)| has_input(template, usage))
        .count();
    let templates: Vec<_> = ranked
        .into_iter()
        .map(|(template, _)| template.clone())
        .collect();
    let aliases = aliases(&renamed, &templates);
    Vocabulary::new(templates, own_slots, &aliases)
}

fn usage<'a>(sample: &TrainingSample<'a>) -> HashMap<&'a Template, TemplateUsage> {
    let mut usage: HashMap<_, TemplateUsage> = HashMap::new();
    for node in &sample.nodes {
        let mut counts: foldhash::HashMap<_, (u64, u64)> = Default::default();
        for count in node.kept().flat_map(|window| &window.templates) {
            let (windows, requests) = counts.entry(&count.template).or_default();
            (*windows, *requests) = (*windows + 1, *requests + count.total());
        }
        let total: f64 = node.kept().map(|window| window.requests() as f64).sum();
        for (template, (windows, requests)) in counts {
            let share = (requests as f64 / total * 1e9) as u64;
            usage.entry(template).or_default().add(TemplateUsage {
                nodes: 1,
                windows,
                share,
                top_share: share,
            });
        }
    }
    usage
}

/// The templates that change when the nodes' route rules are merged. Among three nodes or more,
/// each template's loudest node has no say in the rules, and what it alone saw joins the mask that
/// covers it.
fn merge_routes(
    seen: &HashMap<&Template, TemplateUsage>,
    nodes: usize,
    most_rules: usize,
) -> HashMap<TemplateId, Template> {
    let vote = |usage: &TemplateUsage| {
        if nodes < 3 {
            usage.share
        } else {
            usage.share - usage.top_share
        }
    };
    let votes = seen
        .iter()
        .map(|(&template, usage)| (template.clone(), vote(usage)));
    let (mut agreed, lone): (Vec<_>, Vec<_>) = votes.partition(|(_, vote)| *vote > 0);
    let mut renamed = generalise(&agreed);

    agreed.sort_by_key(|(template, vote)| (Reverse(*vote), template.id()));
    let commonest = agreed
        .iter()
        .take(most_rules)
        .map(|(template, _)| renamed.get(&template.id()).unwrap_or(template));
    let rules = Rules::new(&commonest.cloned().collect::<Vec<_>>());
    let covered = lone
        .iter()
        .filter_map(|(template, _)| Some((template.id(), rules.cover(template)?.clone())));
    renamed.extend(covered);
    renamed
}

fn aliases(
    renamed: &HashMap<TemplateId, Template>,
    templates: &[Template],
) -> Vec<(TemplateId, usize)> {
    let places: HashMap<_, _> = templates.iter().zip(0..).collect();
    let placed = renamed
        .iter()
        .filter_map(|(&id, template)| Some((id, *places.get(template)?)));
    let mut aliases: Vec<_> = placed.collect();
    aliases.sort_unstable();
    aliases.truncate(MAX_ALIASES);
    aliases
}
