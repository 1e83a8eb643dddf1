//! Requests to templates: routes that are learned from traffic, and SQL fingerprints.
//!
//! A request is counted under a [`Slot`] at once, and the slot is given its text when the window
//! closes. By then more is known of which names deserve a template of their own. Such a name is
//! text only if it is known to be harmless, and otherwise a label.

mod audit;
mod cover;
mod disclosure;
mod escapes;
mod lexicon;
mod named;
mod pattern;
mod query;
mod rules;
mod segment;
mod slot;
mod sql;
mod templater;
mod tree;
mod words;

pub use audit::{Audit, LabelledName};
pub use cover::Rules;
pub use disclosure::Disclosure;
pub use rules::generalise;
pub use slot::Slot;
pub use templater::{MALFORMED, Templater, is_sign_of_a_route};
pub use tree::SavedRoutes;

#[cfg(test)]
mod tests;
