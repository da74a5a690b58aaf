//! Input past a stated limit is refused from its header.

use crate::support::*;

#[test]
fn json_nesting_is_limited() {
    assert_refused(read("[".repeat(100_000)), &["limit of 32 levels"]);
    assert_refused(read(r#"{"a":"#.repeat(100_000)), &["limit of 32 levels"]);
}

#[test]
fn a_row_is_limited() {
    assert_refused(read(format!("birth,death\n0,\"{}", "1".repeat(17 << 20))), &["limit of 16 MiB"]);
}

#[test]
fn a_header_cannot_ask_for_more_than_the_file_holds() {
    assert_refused(read(npy("1000000000000, 3", &[0.0])), &["does not match 8 bytes"]);
    assert_refused(read(npy("1000000000000, 0, 3", &[])), &["limit is 100000000"]);
    assert_refused(read(npy("100000, 100000, 0, 2", &[])), &["limit is 100000000"]);
    assert_refused(read(npy("1, 10000001, 0", &[])), &["limit is 10000000"]);
}

#[test]
fn an_oversized_diagram_is_refused_from_the_offsets_alone() {
    assert_refused(
        read(npz(&[("offsets", npy("2,", &[0.0, 10_000_001.0]))])),
        &["10000001 points", "limit is 10000000"],
    );
}

#[test]
fn the_unpacked_size_is_limited_over_all_arrays() {
    let mut file = npz(&["a", "b", "c", "d", "e"].map(|name| (name, npy("0, 2", &[]))));
    let entries: Vec<_> = (0..file.len()).filter(|&at| file[at..].starts_with(b"PK\x01\x02")).collect();
    // Each entry of the index now gives an unpacked size of 4 GB.
    entries.iter().for_each(|at| file[at + 24..][..4].copy_from_slice(&4_000_000_000_u32.to_le_bytes()));
    assert_refused(read(file), &["20000000000 bytes", "16 GiB"]);
}
