//! Each layer of the crate uses only those below it, and the readers' files use one another in one direction.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

/// From the top down. A module may use those after it.
const LAYERS: [&str; 10] =
    ["cli", "doctor", "bench", "study", "train", "config", "model", "task", "diagram", ""];
/// Folders in which no file may depend on itself through others.
const WITHOUT_CYCLES: [&str; 1] = ["diagram/read"];

/// A module's path from the crate's root, or a path as written.
type Path = Vec<String>;

/// For each file's module, the paths that it names.
struct Sources(BTreeMap<Path, Vec<Path>>);

impl Sources {
    fn of_crate() -> Self {
        let files =
            glob::glob("src/**/*.rs").unwrap().map(Result::unwrap).filter(|file| !file.ends_with("main.rs"));
        let files: Vec<_> =
            files.map(|file| (file.display().to_string(), fs::read_to_string(file).unwrap())).collect();
        assert!(files.len() > 50, "the test runs in the repository's root");
        Self::new(files.iter().map(|(name, text)| (&name[..], &text[..])))
    }

    fn new<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let module = |file: &str| {
            let names = file.trim_end_matches(".rs").split(['/', '\\']).skip(1);
            names.filter(|name| !["mod", "lib"].contains(name)).map(str::to_owned).collect()
        };
        Self(files.into_iter().map(|(file, text)| (module(file), paths_in(text))).collect())
    }

    /// The file that defines what `path` means in `module`, through any imports.
    fn resolve(&self, module: &Path, path: &[String], depth: usize) -> Path {
        let Some((first, rest)) = path.split_first().filter(|_| depth < 20) else { return module.clone() };
        let child = [&module[..], std::slice::from_ref(first)].concat();
        let next = match &first[..] {
            "crate" | "ppe" => Path::new(),
            "super" => module[..module.len() - 1].into(),
            "self" => module.clone(),
            _ if self.0.contains_key(&child) => child,
            _ => {
                let import =
                    self.0[module].iter().find(|import| import.len() > 1 && import.last() == Some(first));
                return import.map_or(module.clone(), |import| {
                    self.resolve(module, &[import, rest].concat(), depth + 1)
                });
            }
        };
        self.resolve(&next, rest, depth + 1)
    }

    fn uses(&self, module: &Path) -> BTreeSet<Path> {
        let used = self.0[module].iter().map(|path| self.resolve(module, path, 0));
        used.filter(|other| other != module).collect()
    }

    /// Pairs of a file and one of a higher layer that it uses.
    fn upward_uses(&self) -> Vec<String> {
        // The small modules at the root, such as `seed`, are the lowest layer.
        let layer = |module: &Path| {
            LAYERS
                .iter()
                .position(|name| module.first().is_some_and(|own| own == name))
                .unwrap_or(LAYERS.len() - 1)
        };
        let mut found = Vec::new();
        for module in self.0.keys().filter(|module| !module.is_empty()) {
            let higher = self.uses(module).into_iter().filter(|other| layer(other) < layer(module));
            found.extend(higher.map(|other| format!("{} uses {}", module.join("::"), other.join("::"))));
        }
        found
    }

    /// The files under `folder` that depend on themselves.
    fn on_cycles(&self, folder: &str) -> Vec<String> {
        let is_inside = |module: &Path| module.join("/").starts_with(folder);
        let is_on_cycle = |start: &&Path| {
            let (mut seen, mut open) = (BTreeSet::new(), vec![(*start).clone()]);
            while let Some(module) = open.pop() {
                open.extend(
                    self.uses(&module)
                        .into_iter()
                        .filter(|other| is_inside(other) && seen.insert(other.clone())),
                );
            }
            seen.contains(*start)
        };
        self.0
            .keys()
            .filter(|module| is_inside(module))
            .filter(is_on_cycle)
            .map(|module| module.join("::"))
            .collect()
    }
}

/// Every path with `::` in `text` but its comments and tests, with each branch of a `use` written out.
fn paths_in(text: &str) -> Vec<Path> {
    let code = text.split("#[cfg(test)]\nmod").next().unwrap();
    let mut code = Vec::from_iter(code.lines().filter(|line| !line.trim_start().starts_with("//"))).join(" ");
    code = code.replace("::", "\0").replace("pub(in crate", "pub(");
    let (mut paths, mut prefixes, mut path, mut word) =
        (Vec::new(), Vec::<Path>::new(), Path::new(), String::new());
    for letter in code.chars().chain([';']) {
        match letter {
            _ if letter.is_alphanumeric() || letter == '_' => word.push(letter),
            '\0' => path.push(std::mem::take(&mut word)),
            '{' if word.is_empty() && !path.is_empty() => prefixes.push(std::mem::take(&mut path)),
            _ => {
                path.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                if !path.is_empty() {
                    let whole = prefixes.concat().into_iter().chain(path.drain(..));
                    paths.push(
                        whole
                            .enumerate()
                            .filter(|(place, name)| *place == 0 || name != "self")
                            .map(|(_, name)| name)
                            .collect(),
                    );
                }
                if letter == '}' {
                    prefixes.pop();
                }
            }
        }
    }
    paths.retain(|path: &Path| path.len() > 1);
    paths
}

#[test]
fn no_layer_uses_a_higher_one() {
    assert_eq!(Sources::of_crate().upward_uses(), [""; 0]);
}

#[test]
fn the_listed_folders_have_no_cycle_of_files() {
    let sources = Sources::of_crate();
    for folder in WITHOUT_CYCLES {
        assert!(sources.0.keys().any(|module| module.join("/") == folder), "there is no folder {folder}");
        assert_eq!(sources.on_cycles(folder), [""; 0]);
    }
}

#[test]
fn planted_cycles_are_found_through_re_exports_and_inline_paths() {
    let sources = Sources::new([
        ("src/lib.rs", "pub use train::Trainer;"),
        ("src/train/mod.rs", "use crate::model::Network; pub struct Trainer;"),
        ("src/model/mod.rs", "mod a; mod b; mod c; pub use a::Network;"),
        ("src/model/a.rs", "use crate::{Error, Trainer}; fn f() { super::b::g() }"),
        ("src/model/b.rs", "use super::{Network, c::{self, H}};"),
        ("src/model/c.rs", "// use crate::train::Run;"),
    ]);
    assert_eq!(sources.upward_uses(), ["model::a uses train"]);
    assert_eq!(sources.on_cycles("model"), ["model::a", "model::b"]);
}
