//! The fleet's pages, drawn on the server. `docs/dashboard.md` describes them.

mod archive;

pub use self::archive::{Archive, GroupModels, ModelVersion, Stage};
