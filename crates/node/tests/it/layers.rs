//! Checks that the top-level modules of the node and of the data path form layers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The text of a file, or of all the files under a directory.
fn source_text(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_text(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

/// The modules that are in a circle of imports, or import one that is.
fn modules_in_circles(mut sources: BTreeMap<String, String>) -> Vec<String> {
    loop {
        let imports_another = |(name, text): (&String, &String)| {
            let paths = text.split("crate::").skip(1);
            let mut modules = paths.filter_map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next());
            modules.any(|module| module != name && sources.contains_key(module)).then(|| name.clone())
        };
        let upper: BTreeSet<String> = sources.iter().filter_map(imports_another).collect();
        if upper.len() == sources.len() {
            return upper.into_iter().collect();
        }
        sources.retain(|name, _| upper.contains(name));
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for directory in ["src", "../dataflow/src"] {
        let entries = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory)).unwrap();
        let module = |path: &Path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), source_text(path));
        let mut sources = BTreeMap::from_iter(entries.map(|entry| module(&entry.unwrap().path())));
        assert_eq!(modules_in_circles(sources.clone()), [""; 0], "{directory}");
        sources.get_mut("lib").unwrap().push_str("crate::planted");
        sources.insert("planted".to_owned(), "crate::lib".to_owned());
        assert_eq!(modules_in_circles(sources), ["lib", "planted"]);
    }
}
