//! `inspect --templates` and `--labels`: the text that could leave the node, and the text that cannot.

use anyhow::Result;
use foldhash::HashMap;
use serde_json::json;

use super::output;
use crate::templates::{Audit, LabelledName};
use crate::types::Template;

/// The commonest first, and last those that only another agent's timing would give.
fn ranked(counts: HashMap<Template, u64>, audit: &Audit) -> Vec<(Template, u64)> {
    let further = audit.further_templates(&counts.keys().cloned().collect());
    let mut rows = Vec::from_iter(counts);
    rows.extend(further.into_iter().map(|template| (template, 0)));
    rows.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.text().cmp(b.0.text())));
    rows
}

pub fn print_templates(counts: HashMap<Template, u64>, audit: &Audit, as_json: bool) -> Result<()> {
    let ranked = ranked(counts, audit);
    if as_json {
        let row =
            |(template, count): &(Template, u64)| json!({"template": template, "count": count});
        let rows = Vec::from_iter(ranked.iter().map(row));
        return output::json(&json!({"templates": rows, "backends": audit.backends()}));
    }
    let row = |(template, count): &(Template, u64)| vec![count.to_string(), template.to_string()];
    let backend = |name| vec![String::new(), format!("backend {name}")];
    let rows = ranked
        .iter()
        .map(row)
        .chain(audit.backends().iter().map(backend));
    output::table(&["count", "template"], &Vec::from_iter(rows))?;
    if ranked
        .iter()
        .any(|(template, _)| template.text().contains("{#"))
    {
        tracing::info!("--labels shows the names that the labels stand for");
    }
    Ok(())
}

pub fn print_labels(counts: HashMap<Template, u64>, audit: &Audit, as_json: bool) -> Result<()> {
    let templates = ranked(counts, audit)
        .into_iter()
        .map(|(template, _)| template);
    let names = audit.labels(&Vec::from_iter(templates));
    // A JSON string is a TOML string too, and keeps a name from driving the terminal.
    let quoted = |name: &LabelledName| json!(name.text).to_string();
    let line = |name: &LabelledName| format!("reveal = [{}]", quoted(name));
    if as_json {
        let row = |name: &LabelledName| json!({"label": name.label, "text": name.text, "seen_in": name.place, "config": line(name)});
        return output::json(&json!({"labels": Vec::from_iter(names.iter().map(row))}));
    }
    let row = |name: &LabelledName| {
        let place = name.place.clone().unwrap_or_default();
        vec![
            name.label.clone(),
            name.text.escape_debug().to_string(),
            line(name),
            place,
        ]
    };
    let header = [
        "label",
        "stands for",
        "to reveal it, in [[agent.service]]",
        "seen in",
    ];
    Ok(output::table(
        &header,
        &Vec::from_iter(names.iter().map(row)),
    )?)
}
