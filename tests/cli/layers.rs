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
        (path, spell_out_imports(&code.join("\n")))
    };
    let sources: Vec<_> = paths
        .map(|path| path.display().to_string())
        .filter(|path| !is_test(path))
        .map(read)
        .collect();
    assert!(!sources.is_empty(), "{module} has no source");
    sources
}

/// Turns `use std::{fs, io};` into whole paths, so that a search finds `std::fs`.
fn spell_out_imports(code: &str) -> String {
    let mut plain = String::new();
    for statement in code.split_inclusive(';') {
        let import = statement.rsplit_once("use ");
        let Some((before, tree)) = import.filter(|(_, tree)| tree.contains("::{")) else {
            plain += statement;
            continue;
        };
        plain += before;
        let mut prefixes = Vec::new();
        for piece in tree.split_inclusive(['{', ',', '}']) {
            let name = piece.trim_end_matches(['{', ',', '}', ';']).trim();
            if piece.ends_with('{') {
                prefixes.push(name);
            } else if !name.is_empty() {
                plain += &format!("use {}{name};\n", prefixes.concat());
            }
            if piece.ends_with('}') {
                prefixes.pop();
            }
        }
    }
    plain
}

#[test]
fn braces_hide_no_import() {
    assert_eq!(
        spell_out_imports("use std::{\n    io::{self, Read},\n    fs,\n};let a = {1};"),
        "use std::io::self;\nuse std::io::Read;\nuse std::fs;\nlet a = {1};"
    );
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
