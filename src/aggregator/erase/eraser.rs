//! Decides what each stored name becomes, and keeps account of it.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Result, ensure};

use crate::rpc::proto;
use crate::store::batch::Batch;
use crate::templates::Disclosure;
use crate::types::Template;

/// Takes the place of a template or a backend, whose requests still count.
pub const ERASED: &str = "{erased}";
/// A shorter text is in nearly every template, and erasing cannot be undone.
const LEAST_TEXT_CHARACTERS: usize = 3;
/// More would not fit in a reply.
const MAX_LISTED: usize = 1000;

/// One request to erase, and what it has found.
pub struct Eraser {
    templates: Vec<String>,
    /// In lower case.
    containing: Vec<String>,
    relabel: Option<Disclosure>,
    pub is_dry_run: bool,
    account: Mutex<ErasureAccount>,
}

#[derive(Default)]
pub struct ErasureAccount {
    /// What each template met so far becomes.
    verdicts: HashMap<Template, Template>,
    /// The old and new text of each template and backend that changes.
    pub replacements: BTreeMap<String, String>,
    pub reply: proto::EraseReply,
}

impl Eraser {
    pub fn new(request: &proto::EraseRequest) -> Result<Self> {
        let is_long = |text: &String| text.trim().chars().count() >= LEAST_TEXT_CHARACTERS;
        ensure!(
            request.containing.iter().all(is_long),
            "a text to look for needs {LEAST_TEXT_CHARACTERS} characters or more"
        );
        let rules = |it: &proto::Relabelling| {
            Disclosure::new(&it.routes, &it.reveal, it.split_by.as_deref())
        };
        let eraser = Self {
            templates: request.templates.clone(),
            containing: request
                .containing
                .iter()
                .map(|text| text.to_lowercase())
                .collect(),
            relabel: request.relabel.as_ref().map(rules).transpose()?,
            is_dry_run: request.dry_run,
            account: Mutex::default(),
        };
        ensure!(
            eraser.edits_history() || !request.nodes.is_empty(),
            "name a template, a text or a node to erase"
        );
        Ok(eraser)
    }

    /// Whether it has more to do than to delete nodes.
    pub fn edits_history(&self) -> bool {
        !self.templates.is_empty() || !self.containing.is_empty() || self.relabel.is_some()
    }

    pub fn account(&self) -> MutexGuard<'_, ErasureAccount> {
        self.account.lock().expect("keeping account does not panic")
    }

    fn is_named(&self, text: &str) -> bool {
        let lower = text.to_lowercase();
        self.templates.iter().any(|named| named == text)
            || self.containing.iter().any(|part| lower.contains(part))
    }

    /// What a template becomes, which is most often itself.
    pub fn template(&self, old: &Template) -> Template {
        if let Some(new) = self.account().verdicts.get(old) {
            return new.clone();
        }
        let new = match &self.relabel {
            _ if self.is_named(old.text()) => Template::new(ERASED),
            Some(disclosure) => disclosure.conceal(old),
            None => old.clone(),
        };
        self.note(old.text(), new.text());
        self.account().verdicts.insert(old.clone(), new.clone());
        new
    }

    /// History does not say which variable named a backend, but no client can choose an address.
    fn backend(&self, old: &str) -> String {
        let is_address = old.parse::<SocketAddr>().is_ok() || old.starts_with("unix:");
        let new = match &self.relabel {
            _ if old == ERASED || self.is_named(old) => ERASED.to_owned(),
            Some(disclosure) if !is_address => disclosure.backend(old),
            _ => old.to_owned(),
        };
        self.note(old, &new);
        new
    }

    pub fn note(&self, old: &str, new: &str) {
        if old != new {
            self.account().replacements.insert(old.into(), new.into());
        }
    }

    /// The batch with its names replaced. `None` if it stays as it is.
    pub fn batch(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let opened = Batch::open(sealed).inspect_err(|_| self.account().reply.unreadable += 1);
        let (mut batch, mut has_changed) = (opened.ok()?, false);
        for window in &mut batch.windows {
            for count in &mut window.templates {
                let new = self.template(&count.template);
                has_changed |= std::mem::replace(&mut count.template, new) != count.template;
            }
            window.sort_templates();
        }
        for (name, _) in &mut batch.backends {
            let new = self.backend(name);
            has_changed |= std::mem::replace(name, new) != *name;
        }
        self.account().reply.blocks += u64::from(has_changed);
        (has_changed && !self.is_dry_run).then(|| batch.seal())
    }

    pub fn reply(&self) -> proto::EraseReply {
        let account = self.account();
        let listed = account.replacements.iter().take(MAX_LISTED);
        let replacement = |(old, new): (&String, &String)| proto::Replacement {
            old: old.clone(),
            new: new.clone(),
        };
        proto::EraseReply {
            replacements: listed.map(replacement).collect(),
            replaced: account.replacements.len() as u64,
            ..account.reply.clone()
        }
    }
}
