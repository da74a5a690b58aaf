//! A summary reads the points of a set that have no token.

use ppe::ops::{Batch, Parameters, Point, Set, Step, Summary, Weights};
use ppe::tape::Tape;

use crate::harness::device;

#[test]
fn a_summary_is_the_same_however_many_points_are_tokens() {
    let mut parameters = Parameters::new();
    let summary = Summary::new(&mut parameters, 16, 3).unwrap();
    let mut tape = Tape::inference(&parameters);
    let y = tape.apply(summary).and_then(|y| tape.output(y)).unwrap();
    let weights = Weights::frozen(&device(), &parameters, 1).unwrap();
    weights.write(0, &Vec::from_iter((0..parameters.len()).map(|at| 0.5 + (at % 7) as f32 / 4.0))).unwrap();
    let (mut program, mut batch) = (tape.compile(&weights).unwrap(), Batch::new());
    let point =
        |at: u32| Point { birth: (at % 11) as f32 / 11.0, death: (at % 17) as f32 / 9.0, channel: at / 500 };
    batch.points_mut().extend((0..1300).map(point));

    let tokens = [usize::MAX, 1300, 1299, 700, 3, 0];
    let sets = tokens.map(|tokens| Set::of_points(0..1300).with_tokens(tokens));
    batch.push_run(0, Step::default(), sets.into_iter().chain([Set::of_points(0..700)]));
    program.load(&batch).unwrap();
    program.run().unwrap();
    let values = program.read(y).unwrap();
    let rows: Vec<_> = values.chunks(y.cols()).collect();
    let is_whole = |row: &&[f32]| row.iter().zip(rows[0]).all(|(own, whole)| (own - whole).abs() < 2e-3);
    assert_eq!(Vec::from_iter(rows.iter().map(is_whole)), [true, true, true, true, true, true, false]);

    batch.clear();
    batch.points_mut().extend((0..10).map(point));
    batch.push_run(0, Step::default(), [Set::of_points(0..11).with_tokens(3)]);
    assert!(program.load(&batch).unwrap_err().to_string().contains("not a range"));
}
