//! Finding the templates that a user names.

use anyhow::{Result, bail};

use crate::types::Template;

const SUGGESTIONS: usize = 5;

/// The indices of the templates that match, or an error that suggests near ones.
///
/// `*` stands for any text. A pattern that starts with a slash matches under any method.
pub fn find(pattern: &str, templates: &[Template]) -> Result<Vec<usize>> {
    let is_match = |index: &usize| matches(pattern, subject(pattern, &templates[*index]));
    let found: Vec<usize> = (0..templates.len()).filter(is_match).collect();
    if found.is_empty() {
        bail!(
            "no template matches {pattern:?}. The nearest are:\n  {}",
            nearest(pattern, templates).join("\n  ")
        );
    }
    Ok(found)
}

fn subject<'a>(pattern: &str, template: &'a Template) -> &'a str {
    match template.text().split_once(' ') {
        Some((_, path)) if pattern.starts_with('/') => path,
        _ => template.text(),
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let inner = text
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last));
    let after = |rest| {
        middle
            .split('*')
            .try_fold(rest, |rest: &str, part| Some(rest.split_once(part)?.1))
    };
    inner.and_then(after).is_some()
}

fn nearest<'a>(pattern: &str, templates: &'a [Template]) -> Vec<&'a str> {
    let wanted = pattern.replace('*', "").to_lowercase();
    let closeness = |template: &Template| {
        let text = subject(pattern, template).to_lowercase();
        let start: String = text.chars().take(wanted.chars().count()).collect();
        strsim::normalized_damerau_levenshtein(&wanted, &start)
            + strsim::sorensen_dice(&wanted, &text)
    };
    let mut ranked: Vec<(f64, &str)> = templates.iter().map(|t| (closeness(t), t.text())).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked
        .into_iter()
        .take(SUGGESTIONS)
        .map(|(_, text)| text)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn templates() -> [Template; 4] {
        [
            "GET /",
            "GET /checkout/{id}",
            "POST /checkout/{id}/pay",
            "GET /?s",
        ]
        .map(Template::new)
    }

    #[test]
    fn only_the_star_is_special() {
        let found = |pattern| find(pattern, &templates()).unwrap();
        assert_eq!(found("GET /"), [0]);
        assert_eq!(found("GET /?s"), [3]);
        assert_eq!(found("GET /checkout*"), [1]);
        assert_eq!(found("/checkout*"), [1, 2]);
        assert_eq!(found("*/{id}*p*y"), [2]);
        assert_eq!(found("*"), [0, 1, 2, 3]);
    }

    #[test]
    fn a_miss_names_the_nearest_template_first() {
        let message = find("GET /chekout*", &templates()).unwrap_err().to_string();
        assert_eq!(message.lines().nth(1), Some("  GET /checkout/{id}"));
    }
}
