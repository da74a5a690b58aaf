use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;
use ppe::diagram::{Categories, GraphDataset, HeatFiltration, OgbChoice};

use crate::support::{assert_matches_fixture, assert_refused, damaged_copies, fixture, read_bytes, zip_of};

/// A path of three nodes, a lone node, one edge, and a graph that is in no split.
const TABLES: [(&str, &str); 7] = [
    ("raw/num-node-list", "3\n1\n2\n1\n"),
    ("raw/num-edge-list", "2\n0\n1\n0\n"),
    ("raw/edge", "1,0\n1,2\n0,1\n"),
    ("raw/graph-label", "1\n0\n1\n0\n"),
    ("split/scaffold/train", "2\n"),
    ("split/scaffold/valid", "0\n"),
    ("split/scaffold/test", "1\n"),
];

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn write(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

/// Reads a folder of the usual tables, with `changes` written over them.
fn read(changes: &[(&str, &str)], task: Option<usize>, split: Option<&str>) -> ppe::Result<GraphDataset> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in TABLES.iter().chain(changes) {
        write(&folder.path().join(format!("ogbg_toy/{name}.csv.gz")), &gzipped(text));
    }
    let choice = OgbChoice { task, split: split.map(str::to_owned) };
    GraphDataset::read_for(&folder, &choice, &HeatFiltration::default())
}

#[test]
fn an_archive_as_published_equals_gudhi_at_short_and_long_times() {
    let filtration = HeatFiltration::default().with_times(&[0.001, 3.0, 500.0]).unwrap();
    let diagrams = GraphDataset::read(fixture("ogb.zip")).unwrap().diagrams(&filtration, || ()).unwrap();
    assert_matches_fixture(&diagrams, "ogb_times.npz");
}

#[test]
fn the_first_node_feature_is_the_label() {
    let dataset = read(&[("raw/node-feat", "5,0\n7,1\n5,2\n16,0\n6,0\n5,0\n8,3\n")], None, None).unwrap();
    let labels: Vec<_> = dataset.graphs.iter().map(|graph| graph.node_labels().unwrap()).collect();
    assert_eq!(labels, [&[5, 7, 5][..], &[16], &[6, 5], &[8]]);
}

#[test]
fn a_folder_and_a_zip_of_unpacked_tables_read_alike() {
    let dataset = read(&[], None, None).unwrap();
    let graphs = [(3, &[[0, 1], [1, 2]][..]), (1, &[]), (2, &[[0, 1]]), (1, &[])];
    assert_eq!(dataset.graphs.iter().map(|graph| (graph.nodes(), graph.edges())).collect::<Vec<_>>(), graphs);
    assert_eq!(dataset.labels, Some(Categories::new([1, 0, 1, 0])));
    assert_eq!(dataset.splits, Some(Categories::new(["valid", "test", "train", "unused"])));

    for (root, separator) in [("", "/"), ("a/b/", "/"), ("toy/", "//"), ("toy/", "\\")] {
        let members = TABLES.map(|(name, text)| {
            (format!("{root}{name}.csv").replace('/', separator), text.replace('\n', "\r\n"))
        });
        let zip = zip_of(members.iter().map(|(name, text)| (name.as_str(), text.as_bytes())));
        assert_eq!(read_bytes(&zip, GraphDataset::read).unwrap(), dataset, "{root:?}, {separator:?}");
    }
}

#[test]
fn one_of_several_tasks_is_chosen_and_graphs_without_its_label_are_counted() {
    let tasks = [("raw/graph-label", "0.0,1.0,\n1.0,,\n0.0,0.0,\n0.0,nan,\n")];
    assert_refused(
        read(&tasks, None, None),
        "there are 3 tasks\nhelp: choose one with --task N, from 0 to 2",
    );
    assert_refused(read(&tasks, Some(3), None), "there is no task 3");
    assert_refused(read(&tasks, Some(2), None), "no graph has a label");
    assert_eq!(read(&tasks, Some(0), None).unwrap().ids, None);

    let dataset = read(&tasks, Some(1), None).unwrap();
    assert!(dataset.warnings[0].starts_with("2 of 4 graphs have no label"));
    let diagrams = dataset.diagrams(&HeatFiltration::paper(), || ()).unwrap();
    assert_eq!(diagrams.offsets(), [0, 2, 3]);
    assert_eq!(diagrams.ids().unwrap(), ["0", "2"]);
    assert_eq!(diagrams.labels(), Some(&Categories::new([1, 0])));
    assert_eq!(diagrams.splits(), Some(&Categories::new(["valid", "train"])));
}

#[test]
fn one_of_several_splits_is_chosen() {
    let random =
        [("split/random/train", "0\n1\n"), ("split/random/valid", "2\n"), ("split/random/test", "3\n")];
    assert_refused(read(&random, None, None), "choose one of [\"random\", \"scaffold\"] with --split");
    assert_refused(read(&random, None, Some("species")), "there is no split \"species\"");
    let splits = read(&random, None, Some("random")).unwrap().splits;
    assert_eq!(splits, Some(Categories::new(["train", "train", "valid", "test"])));
}

#[test]
fn inconsistent_tables_are_refused_with_their_place() {
    let endless = "1".repeat(2 << 20);
    for (name, text, expected) in [
        ("raw/num-node-list", "3\n1\n2\n", "there are 3 node counts and 4 edge counts"),
        ("raw/num-node-list", "3\n99999999999\n", "line 2: graph 1: it has more nodes than the limit"),
        ("raw/num-node-list", "", "num-node-list.csv.gz is empty"),
        ("raw/num-edge-list", "2\n-1\n", "line 2: a count is -1"),
        ("raw/num-edge-list", "2\n0\n999999999999\n0\n", "ends after 1 of the 999999999999 edges of graph 2"),
        ("raw/edge", "1,0\n1,2\n0,1\n0,0\n", "line 4: there are more edges"),
        ("raw/edge", "1,0\n1,2\n3,4\n", "line 3: edge 3, 4 leaves graph 2, which has 2 nodes"),
        ("raw/edge", &endless, "line 1: it is over 1 MiB long"),
        ("raw/graph-label", "1\n0\n", "has 2 labels for 4 graphs"),
        ("raw/graph-label", "1\n0\n1\n0\n1\n", "line 5: there are more labels"),
        ("raw/graph-label", "1\n0,1\n", "line 2: it has 2 labels, and line 1 has 1"),
        ("split/scaffold/test", "4\n", "graph 4 is named, but the graphs are 0 to 3"),
        ("split/scaffold/test", "1\n2\n", "test.csv.gz, line 2: graph 2 is also in train"),
    ] {
        assert_refused(read(&[(name, text)], None, None), expected);
    }
}

#[test]
fn a_damaged_table_is_refused_or_harmless() {
    let (whole, folder) = (read(&[], None, None).unwrap(), tempfile::tempdir().unwrap());
    let tables = TABLES.map(|(name, text)| (folder.path().join(format!("{name}.csv.gz")), gzipped(text)));
    tables.iter().for_each(|(path, bytes)| write(path, bytes));
    for (path, bytes) in &tables {
        for (seed, copy) in damaged_copies(bytes, 200).enumerate() {
            write(path, &copy);
            assert!(
                GraphDataset::read(&folder).map_or(true, |dataset| dataset == whole),
                "{path:?}, seed {seed}"
            );
        }
        write(path, bytes);
    }
    assert_eq!(GraphDataset::read(&folder).unwrap(), whole);
}
