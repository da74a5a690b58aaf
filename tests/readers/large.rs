//! Tables of several batches of rows, which several threads read.

use rand::prelude::*;
use rand_pcg::Pcg64Mcg;
use rayon::ThreadPoolBuilder;

use crate::support::*;

const DIAGRAMS: usize = 700;
const ROWS: usize = 70_000;

/// Each row's diagram, and the table. A row's birth is its number.
fn shuffled() -> (Vec<usize>, Vec<String>) {
    let mut owners = Vec::from_iter((0..ROWS).map(|row| row % DIAGRAMS));
    owners[DIAGRAMS..].shuffle(&mut Pcg64Mcg::seed_from_u64(0));
    let rows =
        owners.iter().enumerate().map(|(row, id)| format!("s{id},c{},{},{row}.5,1e6\n", id % 3, row % 6));
    let lines = ["id,label,dim,birth,death\n".into()].into_iter().chain(rows).collect();
    (owners, lines)
}

#[test]
fn shuffled_rows_keep_their_order_within_each_diagram_on_any_threads() {
    let (owners, mut lines) = shuffled();
    let mut wanted = vec![Vec::new(); DIAGRAMS];
    for (row, &owner) in owners.iter().enumerate() {
        wanted[owner].push(((row % 6) as u16, row as f64 + 0.5, 1e6));
    }
    lines.insert(30_000, format!("# a remark\n\n{}", lines[0]));
    for threads in [1, 3] {
        let pool = ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let diagrams = pool.install(|| read(lines.concat())).unwrap().diagrams;
        assert!(points(&diagrams) == wanted);
        assert!(
            values(diagrams.labels()).into_iter().eq(["c0", "c1", "c2"].into_iter().cycle().take(DIAGRAMS))
        );
    }
}

#[test]
fn a_fault_in_a_late_batch_has_its_line() {
    for (row, words) in [("s5,c0,0,1.5,2.5\n", "two labels"), ("s5,c2,0,x,2.5\n", "is not a number")] {
        let (_, mut lines) = shuffled();
        lines[20_000] = row.into();
        assert_refused(read(lines.concat()), &["line 20001", words]);
    }
}
