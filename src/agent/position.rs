//! A service's saved place: its source's position, and its pipeline's open windows and routes.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::daemon::StateDir;
use crate::pipeline::{Pipeline, SAVE_VERSION};
use crate::source::SourcePosition;

#[derive(Serialize, Deserialize)]
struct SavedService<P> {
    offsets: P,
    #[serde(with = "serde_bytes")]
    counter: Vec<u8>,
}

/// All that can be relied on in a position of another version.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

pub fn save(offsets: SourcePosition, pipeline: &Pipeline) -> Vec<u8> {
    let counter = pipeline.save();
    rmp_serde::to_vec_named(&SavedService { offsets, counter }).expect("a position serialises")
}

/// Restores the pipeline, and returns the source's position. What is damaged starts afresh, and a
/// copy is kept. What a later release saved is an error, since the next commit would replace it.
pub fn restore(
    saved: &[u8],
    pipeline: &mut Pipeline,
    service: &str,
    state: &StateDir,
) -> Result<SourcePosition> {
    refuse_newer(saved)?;
    let report = |what: &str, error: anyhow::Error| {
        let name = format!("{service}.position");
        let kept = match state
            .replace(&name, saved)
            .and_then(|()| state.set_aside(&name))
        {
            Ok(kept) => format!("it is kept as {}", kept.display()),
            Err(error) => format!("no copy of it can be kept: {error}"),
        };
        tracing::error!(
            "{service}: cannot resume from the saved position ({error:#}), so {what}; {kept}"
        );
    };
    match rmp_serde::from_slice::<SavedService<SourcePosition>>(saved) {
        Ok(SavedService { offsets, counter }) => {
            if let Err(error) = pipeline.restore(&counter) {
                report(
                    "its open windows are lost and its routes are learned again",
                    error,
                );
            }
            Ok(offsets)
        }
        Err(error) => {
            report("the logs are read from their ends", error.into());
            Ok(SourcePosition::default())
        }
    }
}

fn refuse_newer(saved: &[u8]) -> Result<()> {
    let Ok(saved) = rmp_serde::from_slice::<SavedService<Option<Versioned>>>(saved) else {
        return Ok(());
    };
    let offsets = saved.offsets.map_or(0, |offsets| offsets.version);
    let counter = saved.counter.first().map_or(0, |&version| version.into());
    for (what, theirs, ours) in [
        ("offsets", offsets, SourcePosition::VERSION),
        ("counter", counter, SAVE_VERSION.into()),
    ] {
        ensure!(
            theirs <= ours,
            "it holds {what} of version {theirs}, and this tailcast reads only up to {ours}; \
             upgrade it, or choose another --state-dir"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pipeline::PipelineSettings;

    fn pipeline() -> Pipeline {
        Pipeline::new(&PipelineSettings::default()).unwrap()
    }

    /// The outcome, and the names that it left in the state directory.
    fn restored(offsets: serde_json::Value, counter: Vec<u8>) -> (Result<()>, Vec<String>) {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::open(directory.path()).unwrap();
        let saved = rmp_serde::to_vec_named(&SavedService { offsets, counter }).unwrap();
        let outcome = restore(&saved, &mut pipeline(), "web", &state).map(drop);
        let names = directory.path().read_dir().unwrap();
        let names = names.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        (outcome, names.collect())
    }

    #[test]
    fn a_newer_position_is_refused_whatever_its_shape() {
        for (offsets, counter, what) in [
            (
                json!({"version": 9, "files": 7}),
                pipeline().save(),
                "offsets",
            ),
            (json!(null), vec![9, 1, 2, 3], "counter"),
        ] {
            let (outcome, names) = restored(offsets, counter);
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains(&format!("{what} of version 9")), "{error}");
            assert!(names.is_empty(), "{names:?}");
        }
    }

    #[test]
    fn a_damaged_position_is_kept_and_no_error() {
        for (offsets, counter) in [
            (json!({"version": 1, "files": 7}), pipeline().save()),
            (json!(null), vec![1, 2, 3]),
        ] {
            let (outcome, names) = restored(offsets, counter);
            outcome.unwrap();
            assert!(names[0].starts_with("web.position.damaged-"), "{names:?}");
        }
    }
}
