//! Erasing from a group's models, and from the record that names them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;

use super::eraser::{ERASED, Eraser};
use crate::aggregator::fleet::Fleet;
use crate::aggregator::groups::record::Group;
use crate::aggregator::groups::{amend, records};
use crate::model::Model;
use crate::types::{Template, TemplateId};

/// What a group loses with its nodes.
#[derive(Default)]
pub struct Departure {
    pub nodes: Vec<String>,
    /// Those that no other node's history has.
    pub templates: HashSet<Template>,
}

/// Replaces each model that names something erased by a copy that does not. Agents then fetch the
/// copy, and overwrite their own.
pub async fn erase(
    fleet: &Fleet,
    name: &str,
    eraser: &Arc<Eraser>,
    departure: Departure,
) -> Result<()> {
    let stored = async || anyhow::Ok(records(fleet).await?.readable.remove(name));
    if stored().await?.is_none() {
        return Ok(());
    }
    if !eraser.is_dry_run {
        // First, so that no model of the old history can join the versions later.
        let retrain = |group: &mut Group| {
            restart_training(group, !departure.nodes.is_empty());
            Ok(())
        };
        amend(fleet, name, retrain).await??;
    }
    let departure = Arc::new(departure);
    for version in stored().await?.unwrap_or_default().1.versions {
        let Some(file) = fleet.store.model(name, &version.name).await? else {
            continue;
        };
        let (eraser_there, departure) = (eraser.clone(), departure.clone());
        let rewrite = move || rewritten(&file, &eraser_there, &departure);
        let (new_name, file) = match tokio::task::spawn_blocking(rewrite).await? {
            Ok(Some(model)) => model,
            Ok(None) => continue,
            Err(_) => {
                eraser.account().reply.unreadable += 1;
                continue;
            }
        };
        eraser.account().reply.models += 1;
        if !eraser.is_dry_run {
            fleet.store.put_model(name, &new_name, file).await?;
            let rename = |group: &mut Group| {
                rename_version(group, &version.name, &new_name);
                Ok(())
            };
            amend(fleet, name, rename).await??;
            fleet.store.remove_model(name, &version.name).await?;
        }
    }
    if !eraser.is_dry_run {
        let replacements = eraser.account().replacements.clone();
        let nodes = departure
            .nodes
            .iter()
            .map(|node| (node.clone(), ERASED.to_owned()));
        let mut texts = Vec::from_iter(replacements.into_iter().chain(nodes));
        // One template may be the start of another.
        texts.sort_by_key(|(old, _)| Reverse(old.len()));
        let edit = |group: &mut Group| {
            edit_texts(group, &texts, &departure.nodes);
            Ok(())
        };
        amend(fleet, name, edit).await??;
    }
    Ok(())
}

/// The new version and file; `None` if the model names nothing erased.
fn rewritten(
    file: &[u8],
    eraser: &Eraser,
    departure: &Departure,
) -> Result<Option<(String, Bytes)>> {
    let model = Model::from_bytes(file)?;
    let rename = |old: &Template| match departure.templates.contains(old) {
        true => {
            eraser.note(old.text(), ERASED);
            Template::new(ERASED)
        }
        false => eraser.template(old),
    };
    let mut contents = model.contents().clone();
    let vocabulary = Arc::make_mut(&mut contents.layout.vocabulary);
    vocabulary.rename(rename);
    // A model knows some templates only by a hash, which would confirm a guess at their text.
    let replaced = eraser
        .account()
        .replacements
        .keys()
        .map(|old| TemplateId::of(old))
        .collect::<Vec<_>>();
    let gone = replaced
        .into_iter()
        .chain(departure.templates.iter().map(Template::id));
    vocabulary.forget_aliases(&gone.collect());
    if contents == *model.contents() {
        return Ok(None);
    }
    let model = Model::new(contents)?;
    Ok(Some((model.version().to_owned(), model.to_bytes().into())))
}

/// A training under way has read the old history. A model has learned from each node that has gone.
fn restart_training(group: &mut Group, has_lost_nodes: bool) {
    let reason = group.job.take().map(|job| job.reason);
    let reason = reason.or(has_lost_nodes.then(|| "a node was erased".to_owned()));
    if !group.is_pinned {
        group.request = group.request.take().or(reason);
    }
}

fn rename_version(group: &mut Group, old: &str, new: &str) {
    let versions = group.versions.iter_mut().map(|version| &mut version.name);
    let on_trial = group.trial.iter_mut().map(|trial| &mut trial.version);
    for name in versions.chain(on_trial).filter(|name| *name == old) {
        new.clone_into(name);
    }
    let message = format!("model {old} is now {new}, since names were erased from it");
    group.events.push(("erased", message));
}

/// The reasons for a training may name templates and nodes.
fn edit_texts(group: &mut Group, replacements: &[(String, String)], nodes: &[String]) {
    let versions = group
        .versions
        .iter_mut()
        .flat_map(|it| [&mut it.reason, &mut it.note]);
    let others = group.request.iter_mut().chain(&mut group.failure);
    let job = group.job.iter_mut().map(|job| &mut job.reason);
    for text in versions.chain(others).chain(job) {
        for (old, new) in replacements {
            *text = text.replace(old, new);
        }
    }
    if let Some(trial) = &mut group.trial {
        trial.canaries.retain(|node| !nodes.contains(node));
    }
}
