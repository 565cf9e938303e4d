//! No two modules of a crate depend on each other, directly or through others.
//!
//! Siblings are compared, each with everything below it, so a parent and its own child may use
//! each other. A name counts for the module that defines it, whichever module exports it again.
//! Items under `#[cfg(test)]` do not count, since a unit test may use the whole crate.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use proc_macro2::{TokenStream, TokenTree};
use serde::Deserialize;
use syn::{
    Attribute, Expr, ExprLit, Item, ItemMod, Lit, UseTree,
    visit::{self, Visit},
};
use testkit::Scratch;

/// A path as it is written, or the path of a module from its crate's root.
type Segments = Vec<String>;

/// For each module, the siblings that it uses, each with one use as evidence.
type Graph = BTreeMap<Segments, BTreeMap<Segments, String>>;

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// What each name that a `use` brings in stands for.
    imports: BTreeMap<String, Segments>,
    /// The paths before each `::*`.
    globs: Vec<Segments>,
    defined: BTreeSet<String>,
    /// Every path in its imports, its code and the arguments of its macros.
    mentioned: BTreeSet<Segments>,
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

/// What a path leads to.
enum Target {
    Module(Segments),
    ItemOf(Segments),
}

/// Collects one module, and leaves its children for later.
#[derive(Default)]
struct Collector<'a> {
    module: Module,
    children: Vec<&'a ItemMod>,
}

impl Crate {
    fn read(root: &Path) -> Self {
        let mut found = Self::default();
        found.add(Vec::new(), root, root.parent().expect("a folder"), &parse(root));
        found
    }

    /// The files of the module's children are in `folder`.
    fn add(&mut self, path: Segments, file: &Path, folder: &Path, items: &[Item]) {
        let mut collector = Collector::default();
        items.iter().for_each(|item| collector.visit_item(item));
        for child in collector.children {
            let name = child.ident.to_string();
            let (path, folder) = (below(&path, &name), folder.join(name));
            if let Some((_, items)) = &child.content {
                self.add(path, file, &folder, items);
            } else if let Some(named) = child.attrs.iter().find_map(named_file) {
                let named = file.with_file_name(named);
                self.add(path, &named, named.parent().expect("a folder"), &parse(&named));
            } else {
                let beside = Some(folder.with_extension("rs")).filter(|file| file.exists());
                let file = beside.unwrap_or_else(|| folder.join("mod.rs"));
                self.add(path, &file, &folder, &parse(&file));
            }
        }
        self.0.insert(path, Module { file: file.into(), ..collector.module });
    }

    /// `None` for what is outside the crate, or local to a function.
    fn resolve(&self, from: &Segments, path: &[String], trail: &Trail<'_>) -> Option<Target> {
        let mut target = Target::Module(from.clone());
        for name in path {
            let Target::Module(module) = &target else { break };
            target = match name.as_str() {
                "crate" => Target::Module(Vec::new()),
                "self" => continue,
                "super" => Target::Module(module.split_last()?.1.to_vec()),
                _ => self.look_up(module, name, trail)?,
            };
        }
        Some(target)
    }

    fn look_up(&self, path: &Segments, name: &str, trail: &Trail<'_>) -> Option<Target> {
        if trail.contains(&(path, name)) {
            return None;
        }
        let trail = [trail, &[(path, name)]].concat();
        let (module, child) = (&self.0[path], below(path, name));
        if self.0.contains_key(&child) {
            return Some(Target::Module(child));
        }
        if module.defined.contains(name) {
            return Some(Target::ItemOf(path.clone()));
        }
        if let Some(import) = module.imports.get(name) {
            return self.resolve(path, import, &trail);
        }
        module.globs.iter().find_map(|glob| match self.resolve(path, glob, &trail)? {
            Target::Module(source) => self.look_up(&source, name, &trail),
            Target::ItemOf(_) => None,
        })
    }

    fn graph(&self) -> Graph {
        let mut graph = Graph::new();
        for (user, module) in &self.0 {
            for path in &module.mentioned {
                let used = match self.resolve(user, path, &[]) {
                    Some(Target::ItemOf(used)) => used,
                    // A lone word is a variable, even if a module has the same name.
                    Some(Target::Module(used)) if path.len() > 1 => used,
                    _ => continue,
                };
                // Where the two paths never part, one module contains the other.
                if let Some(fork) = user.iter().zip(&used).position(|(a, b)| a != b) {
                    let siblings = graph.entry(user[..=fork].to_vec()).or_default();
                    let evidence = format!("{} in {}", path.join("::"), module.file.display());
                    siblings.insert(used[..=fork].to_vec(), evidence);
                }
            }
        }
        graph
    }
}

/// The lookups that led to the present one. Globs can lead in a circle.
type Trail<'a> = [(&'a Segments, &'a str)];

impl<'a> Visit<'a> for Collector<'a> {
    fn visit_item(&mut self, item: &'a Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
            Item::Mod(item) => (&item.attrs, None),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Use(item) => (&item.attrs, None),
            _ => return,
        };
        if attributes.iter().any(is_only_for_tests) {
            return;
        }
        self.module.defined.extend(name.map(ToString::to_string));
        match item {
            Item::Mod(child) => self.children.push(child),
            Item::Use(import) if import.leading_colon.is_some() => {}
            Item::Use(import) => self.import(Vec::new(), &import.tree),
            item => visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &'a syn::Path) {
        if path.leading_colon.is_none() {
            let segments = path.segments.iter().map(|segment| segment.ident.to_string());
            self.module.mentioned.insert(segments.collect());
        }
        visit::visit_path(self, path);
    }

    /// The arguments of a macro have no known syntax, so any words with `::` between them count.
    fn visit_token_stream(&mut self, tokens: &'a TokenStream) {
        self.scan(tokens.clone());
    }
}

impl Collector<'_> {
    fn import(&mut self, mut path: Segments, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(_) => {
                self.module.mentioned.insert(path.clone());
                return self.module.globs.push(path);
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if name != "self" {
            path.push(name.to_string());
        }
        let known_as = alias.or(path.last().cloned()).expect("an import has a name");
        self.module.mentioned.insert(path.clone());
        self.module.imports.insert(known_as, path);
    }

    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens {
            let is_colon = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':');
            match token {
                TokenTree::Ident(word) if colons == 2 => {
                    path.push(word.to_string());
                    self.module.mentioned.insert(path.clone());
                }
                TokenTree::Ident(word) => path = vec![word.to_string()],
                TokenTree::Group(group) => self.scan(group.stream()),
                _ => {}
            }
            colons = if is_colon { colons + 1 } else { 0 };
        }
    }
}

fn below(parent: &[String], name: &str) -> Segments {
    [parent, &[name.to_owned()]].concat()
}

fn is_only_for_tests(attribute: &Attribute) -> bool {
    let Ok(list) = attribute.meta.require_list() else { return false };
    let condition = list.tokens.to_string().replace(' ', "");
    list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
}

/// The file of a `#[path = "…"]`.
fn named_file(attribute: &Attribute) -> Option<String> {
    let pair = attribute.meta.require_name_value().ok()?;
    match &pair.value {
        Expr::Lit(ExprLit { lit: Lit::Str(file), .. }) if pair.path.is_ident("path") => {
            Some(file.value())
        }
        _ => None,
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let read = || anyhow::Ok(syn::parse_file(&fs::read_to_string(file)?)?);
    read().unwrap_or_else(|error| panic!("cannot read {}: {error}", file.display())).items
}

/// The shortest way from `start` back to it, with `start` at both ends.
fn cycle_through<'a>(graph: &'a Graph, start: &'a Segments) -> Option<Vec<&'a Segments>> {
    let (mut ways, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(way) = ways.pop_front() {
        for next in graph.get(*way.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&way[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                ways.push_back(longer);
            }
        }
    }
    None
}

/// Enough cycles to show every module that is in one, with a line for each step.
fn cycles(root: &Path) -> Vec<String> {
    let graph = Crate::read(root).graph();
    let (mut found, mut shown) = (Vec::new(), BTreeSet::new());
    for start in graph.keys() {
        let Some(cycle) = cycle_through(&graph, start).filter(|_| !shown.contains(start)) else {
            continue;
        };
        let steps = cycle.array_windows().map(|[user, used]| {
            format!("{} uses {}: {}\n", user.join("::"), used.join("::"), graph[*user][*used])
        });
        found.push(steps.collect());
        shown.extend(cycle);
    }
    found
}

/// The root file of each library, program, example and test of the workspace.
fn crate_roots() -> Vec<PathBuf> {
    #[derive(Deserialize)]
    struct Metadata {
        packages: Vec<Package>,
    }
    #[derive(Deserialize)]
    struct Package {
        targets: Vec<CargoTarget>,
    }
    #[derive(Deserialize)]
    struct CargoTarget {
        src_path: PathBuf,
    }
    let arguments = ["metadata", "--format-version=1", "--no-deps", "--offline"];
    let output = Command::new(env!("CARGO")).args(arguments).output().expect("run cargo");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Metadata = serde_json::from_slice(&output.stdout).expect("cargo's metadata");
    let targets = metadata.packages.into_iter().flat_map(|package| package.targets);
    targets.map(|target| target.src_path).collect()
}

#[test]
fn no_crate_has_an_import_cycle() {
    let roots = crate_roots();
    assert!(roots.iter().any(|root| root.ends_with("fleetwatch/src/lib.rs")), "{roots:?}");
    let found: Vec<_> = roots.iter().flat_map(|root| cycles(root)).collect();
    assert!(found.is_empty(), "these modules use each other:\n\n{}", found.join("\n"));
}

/// The cycles of a crate in which `b` uses `a`, and `a` has the given content.
fn cycles_with(a: &str) -> Vec<String> {
    let folder = Scratch::new().expect("make a folder");
    let write = |name, code| folder.write(name, code).expect("write a file");
    write("a.rs", a);
    write("b.rs", "use crate::a::A; pub struct B; pub mod inner { pub fn f() {} }");
    let root = "mod a; mod b; mod c { pub struct C(super::B); } pub use b::B; struct Root;";
    let prefix = format!("{}/", folder.path().display());
    let found = cycles(&write("lib.rs", root));
    found.iter().map(|cycle| cycle.replace(&prefix, "")).collect()
}

#[test]
fn a_cycle_is_shown_step_by_step() {
    let steps = "a uses c: crate::c::C in a.rs\nc uses b: super::B in lib.rs\n\
        b uses a: crate::a::A in b.rs\n";
    assert_eq!(cycles_with("pub struct A(crate::c::C);"), [steps]);
}

#[test]
fn a_cycle_is_found_however_it_is_spelled() {
    for code in [
        "use crate::b::B;",
        "use crate::{B as Other};",
        "use super::b::{self};",
        "use crate::b::*;",
        "use super::*; fn f(_: B) {}",
        "fn f() { use crate::B; }",
        "fn f() -> Vec<super::B> {}",
        "fn f() { assert!([crate::b::inner::f()]); }",
        "mod child { use super::super::b::inner; }",
        "mod x { pub struct X(super::y::Y); } mod y { pub struct Y(crate::a::x::X); }",
    ] {
        assert_eq!(cycles_with(&format!("pub struct A; {code}")).len(), 1, "{code}");
    }
}

#[test]
fn parents_unit_tests_and_other_crates_make_no_cycle() {
    for code in [
        "use crate::Root;",
        "use child::X; mod child { pub struct X(super::A); }",
        "#[cfg(test)] mod tests { use crate::B; }",
        "use other::b; fn f(_: b::B) {}",
        "use super::*; fn f(b: u8) -> u8 { b }",
    ] {
        assert_eq!(cycles_with(&format!("pub struct A; {code}")), [""; 0], "{code}");
    }
}
