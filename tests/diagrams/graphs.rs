use std::fs;
use std::path::Path;

use ppe::diagram::{Categories, Graph, GraphDataset, HeatFiltration};

use crate::support::{
    assert_matches_fixture, assert_refused, assert_same_points, damaged_copies, fixture, points_of,
    read_bytes, zip_of,
};

/// A path of three nodes, a graph with no nodes, and one edge.
const TABLES: [&str; 3] = ["1, 2\n2, 1\n2, 3\n3, 2\n4, 5\n5, 4\n", "1\n1\n1\n3\n3\n", "1\n-1\n1\n"];

fn write_tables(folder: &Path, name: &str, tables: [&str; 3]) {
    fs::create_dir_all(folder).unwrap();
    for (part, text) in ["A", "graph_indicator", "graph_labels"].into_iter().zip(tables) {
        fs::write(folder.join(format!("{name}_{part}.txt")), text).unwrap();
    }
}

fn read_tables(tables: [&str; 3]) -> ppe::Result<GraphDataset> {
    let folder = tempfile::tempdir().unwrap();
    write_tables(folder.path(), "T", tables);
    GraphDataset::read(folder.path())
}

#[test]
fn both_recipes_equal_gudhi() {
    let dataset = GraphDataset::read(fixture("graphs.zip")).unwrap();
    let paper = dataset.diagrams(&HeatFiltration::paper(), || ()).unwrap();
    let default = dataset.diagrams(&HeatFiltration::default(), || ()).unwrap();
    assert_matches_fixture(&paper, "graphs_paper.npz");
    assert_matches_fixture(&default, "graphs_default.npz");
    assert_eq!(paper.channel_names().unwrap(), ["H0 t=10"]);
    assert_eq!(default.channel_names().unwrap()[3..5], ["Ext1 t=1", "Ord0 t=10"]);
    assert_ne!(paper.origin(), default.origin());
}

#[test]
fn node_labels_add_channels_that_equal_gudhi() {
    let mut dataset = GraphDataset::read(fixture("graphs.zip")).unwrap();
    let unlabelled = dataset.clone();
    for graph in &mut dataset.graphs {
        *graph =
            graph.clone().with_node_labels((0..graph.nodes() as i64).map(|node| node * node % 7)).unwrap();
    }
    let diagrams = |dataset: &GraphDataset, filtration| dataset.diagrams(&filtration, || ()).unwrap();
    let (labelled, plain) =
        (diagrams(&dataset, HeatFiltration::default()), diagrams(&unlabelled, HeatFiltration::default()));
    assert_matches_fixture(&labelled, "graphs_labelled.npz");
    assert_eq!(labelled.channel_names().unwrap()[8], "Ord0 labels");
    assert_ne!(labelled.origin(), plain.origin());
    assert_eq!(diagrams(&dataset, HeatFiltration::default().without_node_labels()), plain);
    assert_matches_fixture(&diagrams(&dataset, HeatFiltration::paper()), "graphs_paper.npz");

    dataset.graphs[2] = unlabelled.graphs[2].clone();
    assert_refused(dataset.diagrams(&HeatFiltration::default(), || ()), "graph 2 has none");
    assert_refused(Graph::new(2, []).unwrap().with_node_labels([1]), "1 labels for 2 nodes");
}

#[test]
fn a_bad_file_of_node_labels_stops_only_a_filtration_that_reads_it() {
    let folder = tempfile::tempdir().unwrap();
    write_tables(folder.path(), "T", TABLES);
    let read = |text: &str| {
        fs::write(folder.path().join("T_node_labels.txt"), text).unwrap();
        GraphDataset::read(&folder)
    };
    let good = read("\u{feff}6, 0\r\n-1, 1\r\n6.0, 2\r\n8, 3\r\n1, 4\r\n\r\n").unwrap();
    let labels: Vec<_> = good.graphs.iter().map(|graph| graph.node_labels().unwrap()).collect();
    assert_eq!(labels, [&[6, -1, 6][..], &[], &[8, 1]]);
    for (text, expected) in [
        ("1\nC\n", "T_node_labels.txt, line 2: the node label \"C\" is not a whole number"),
        ("1\n2\n", "has 2 labels for 5 nodes"),
        ("1\n2\n3\n4\n5\n6\n", "line 6: there are more labels than the 5 nodes"),
    ] {
        assert_refused(read(text), expected);
        let unlabelled =
            GraphDataset::read_for(&folder, &Default::default(), &HeatFiltration::paper()).unwrap();
        assert_eq!(unlabelled.diagrams(&HeatFiltration::paper(), || ()).unwrap().len(), 3);
    }
}

#[test]
fn other_times_follow_the_closed_form_of_a_triangle() {
    let triangle = Graph::new(3, [[0, 1], [1, 2], [2, 0]]).unwrap();
    let filtration = HeatFiltration::paper().with_times(&[0.5, 2.0]).unwrap();
    // The eigenvalues are 0, 3/2 and 3/2.
    let [early, late] = [0.5_f64, 2.0].map(|time| (1.0 + 2.0 * (-1.5 * time).exp()) / 3.0);
    let expected = [(0, early, early), (0, early, early), (1, late, late), (1, late, late)];
    assert_same_points(
        "triangle",
        &points_of(&filtration.diagrams(&[triangle], || ()).unwrap(), 0),
        &expected,
        0.0,
    );
}

#[test]
fn a_large_ring_follows_its_closed_form_at_every_allowed_time() {
    // The first is spread over threads, and the second takes thousands of terms.
    for (nodes, times) in [(3001, &[1e-300, 1e-3, 1.0, 10.0][..]), (201, &[300.0, 1e5])] {
        let ring = Graph::new(nodes as usize, (0..nodes).map(|node| [node, (node + 1) % nodes])).unwrap();
        let diagrams = HeatFiltration::default().with_times(times).unwrap().diagrams(&[ring], || ()).unwrap();
        let mut expected = Vec::new();
        for (index, time) in (0..).zip(times) {
            let value = |k| 2.0 * (std::f64::consts::PI * f64::from(k) / f64::from(nodes)).sin().powi(2);
            let height = (0..nodes).map(|k| (-time * value(k)).exp()).sum::<f64>() / f64::from(nodes);
            // All heights tie, so rounding must leave no Rel1 point.
            let kinds = (1..nodes).map(|_| 0).chain([2, 3]);
            expected.extend(kinds.map(|kind| (4 * index + kind, height, height)));
        }
        assert_same_points("ring", &points_of(&diagrams, 0), &expected, 0.0);
    }
}

#[test]
fn bad_times_and_graphs_are_refused() {
    for (times, expected) in [
        (&[][..], "0 diffusion times"),
        (&[0.0], "out of range"),
        (&[f64::NAN], "NaN"),
        (&[1.0, 1.0], "given twice"),
    ] {
        assert_refused(HeatFiltration::default().with_times(times), expected);
    }
    assert_refused(Graph::new(2, [[0, 2]]), "edge 0-2 leaves a graph of 2 nodes");
}

#[test]
fn a_folder_is_read_however_its_text_was_saved() {
    let clean = read_tables(TABLES).unwrap();
    let graphs = [(3, &[[0, 1], [1, 2]][..]), (0, &[]), (2, &[[0, 1]])];
    assert_eq!(clean.graphs.iter().map(|graph| (graph.nodes(), graph.edges())).collect::<Vec<_>>(), graphs);
    assert_eq!(clean.labels, Some(Categories::new([1, -1, 1])));
    for (from, to) in [
        ("\n", "\r\n"),
        ("\n", "\n\n"),
        (", ", "\t"),
        (", ", ";"),
        ("\n", "\r"),
        ("3", "\"3\""),
        ("\n", ".0e+00\n"),
    ] {
        let tables = TABLES.map(|text| format!("\u{feff}{}", text.replace(from, to).trim_end()));
        assert_eq!(read_tables(tables.each_ref().map(String::as_str)).unwrap(), clean, "{to:?}");
    }
}

#[test]
fn a_nested_set_is_found_but_two_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    assert_refused(GraphDataset::read(&folder), "there is no NAME_A.txt");
    let raw = folder.path().join("T/raw");
    write_tables(&raw, "T", TABLES);
    assert_eq!(GraphDataset::read(&folder).unwrap(), read_tables(TABLES).unwrap());
    fs::remove_file(raw.join("T_graph_labels.txt")).unwrap();
    assert_eq!(GraphDataset::read(&folder).unwrap().labels, None);
    fs::remove_file(raw.join("T_graph_indicator.txt")).unwrap();
    assert_refused(GraphDataset::read(&folder), "there is no T/raw/T_graph_indicator.txt");
    write_tables(folder.path(), "U", TABLES);
    assert_refused(GraphDataset::read(&folder), "several data sets");
}

#[test]
fn inconsistent_tables_are_refused_with_their_line() {
    let too_many_nodes = "1\n".repeat(Graph::MAX_NODES + 1);
    for (table, text, expected) in [
        (0, "1, 2\n0, 1\n", "T_A.txt, line 2: node 0 is named"),
        (0, "1, 6\n", "node 6 is named, but there are 5 nodes"),
        (0, "3, 4\n", "edge 3, 4 joins graph 1 to graph 3"),
        (0, "1, 2\n2,", "line 2: \"2,\" is not two whole numbers"),
        (0, "1, 2, 3\n", "is not two whole numbers"),
        (0, "\n", "T_A.txt is empty"),
        (1, ",\n", "there are 0 nodes"),
        (1, &too_many_nodes, "line 100001: graph 1: it has more nodes than the limit of 100000"),
        (2, "1\n-1\n", "T_graph_indicator.txt, line 4: graph 3 is named, but there are 2 labels"),
        (2, "1\n0.5\n1\n", "T_graph_labels.txt, line 2: \"0.5\" is not one whole number"),
    ] {
        let mut tables = TABLES;
        tables[table] = text;
        assert_refused(read_tables(tables), expected);
    }
}

#[test]
fn a_damaged_archive_is_refused_or_harmless() {
    assert_refused(GraphDataset::read(fixture("clouds.json")), "not a zip archive");
    assert_refused(
        read_bytes(&zip_of([("notes.txt", &b""[..])]), GraphDataset::read),
        "there is no NAME_A.txt",
    );
    let whole = GraphDataset::read(fixture("graphs.zip")).unwrap();
    for (seed, copy) in damaged_copies(&fs::read(fixture("graphs.zip")).unwrap(), 1000).enumerate() {
        if let Ok(dataset) = read_bytes(&copy, GraphDataset::read) {
            assert!(dataset == whole, "seed {seed}");
        }
    }
}
