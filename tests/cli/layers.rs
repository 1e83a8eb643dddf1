//! Imports follow the layers in `docs/architecture.md`.

use std::fs;

use crate::support::repository;

/// A module imports only from earlier rows, and from earlier modules of its own row.
const CORE: &str = "types stats logs templates windows pipeline costs nn model forecast training \
                    workload power";
const EDGES: &str = "input source host daemon store publish metrics rpc web integrations config";
/// None of these imports another.
const DAEMONS: &str = "agent aggregator control";
const FOREIGN_TO_CORE: [&str; 7] = [
    "tokio",
    "tonic",
    "prost",
    "std::fs",
    "std::net",
    "SystemTime::now",
    "Instant::now",
];

/// Each source file of a module, without its tests and comments.
fn sources(module: &str) -> Vec<(String, String)> {
    let pattern = format!(
        "{}/**/*.rs",
        glob::Pattern::escape(&repository("src").join(module).to_string_lossy())
    );
    let paths = glob::glob(&pattern).unwrap().map(Result::unwrap);
    let is_test = |path: &str| path.rsplit_once("/src/").unwrap().1.contains("tests");
    let read = |path: String| {
        let text = fs::read_to_string(&path).unwrap();
        let code = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines();
        let code: Vec<_> = code
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
        (path, code.join("\n"))
    };
    let sources: Vec<_> = paths
        .map(|path| path.display().to_string())
        .filter(|path| !is_test(path))
        .map(read)
        .collect();
    assert!(!sources.is_empty(), "{module} has no source");
    sources
}

#[test]
fn a_module_imports_only_from_those_before_it() {
    let shared: Vec<_> = CORE.split(' ').chain(EDGES.split(' ')).collect();
    let mut faults = Vec::new();
    for (index, module) in shared.iter().copied().chain(DAEMONS.split(' ')).enumerate() {
        let allowed = &shared[..index.min(shared.len())];
        for (path, code) in sources(module) {
            for import in code.split("crate::").skip(1) {
                let name = import
                    .split(|c: char| !c.is_alphanumeric() && c != '_')
                    .next()
                    .unwrap();
                if name != module && !allowed.contains(&name) {
                    faults.push(format!(
                        "{path} imports crate::{}",
                        import.lines().next().unwrap()
                    ));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_module_has_a_layer() {
    let placed = format!("{CORE} {EDGES} {DAEMONS} check cli lib main");
    for entry in fs::read_dir(repository("src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(placed.split(' ').any(|module| module == name), "{name}");
    }
}

#[test]
fn the_core_opens_nothing_and_reads_no_clock() {
    for (path, code) in CORE.split(' ').flat_map(sources) {
        for name in FOREIGN_TO_CORE {
            assert!(!code.contains(name), "{path} uses {name}");
        }
    }
}
