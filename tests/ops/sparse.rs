//! The rows and the positions of tokens that the host has made.

use ppe::Result;
use ppe::ops::{Batch, Parameters, Point, Positions, Set, SparseRows, SparseWriter, Step, Var, Weights};
use ppe::tape::{Program, Tape};

use crate::harness::{EDGE_LENGTHS, Matrix, assert_close, device};

const COLUMNS: usize = 160;
const WIDTH: usize = 96;

fn program() -> Result<(Program, [Var; 2])> {
    let mut parameters = Parameters::new();
    parameters.affine(32, 32)?;
    let mut tape = Tape::inference(&parameters);
    let results = [tape.apply(SparseRows { columns: COLUMNS })?, tape.apply(Positions { width: WIDTH })?];
    results.into_iter().try_for_each(|result| tape.output(result).map(drop))?;
    Ok((tape.compile(&Weights::frozen(&device(), &parameters, 3)?)?, results))
}

fn waves([x, y]: [f32; 2]) -> Vec<f32> {
    let along = |place: f32, wave: fn(f64) -> f64| {
        (0..WIDTH / 4)
            .map(move |j| wave(f64::from(place) * 1e4_f64.powf(-4.0 * j as f64 / WIDTH as f64)) as f32)
    };
    [along(x, f64::sin), along(x, f64::cos), along(y, f64::sin), along(y, f64::cos)]
        .into_iter()
        .flatten()
        .collect()
}

#[test]
fn each_token_gets_its_entries_and_its_position() -> Result<()> {
    let (mut batch, mut writer) = (Batch::new(), SparseWriter::default());
    let (mut wanted_rows, mut wanted_positions) = (Vec::new(), Vec::new());
    for (run, lengths) in [(0, &EDGE_LENGTHS[..]), (2, &[3, 0, 1])] {
        let mut sets = Vec::new();
        for &length in lengths {
            for token in 0..length {
                let position = (token % 7 != 0).then_some([(token % 26) as f32, (token % 11) as f32]);
                writer.token(position);
                wanted_positions.extend(position.map_or(vec![0.0; WIDTH], waves));
                let mut row = [0.0; COLUMNS];
                for entry in 0..(token + length) % 5 {
                    let (column, value) =
                        ((37 * entry + 3 * token) % (COLUMNS + 9), (1 + token % 200) as f32);
                    writer.entry(column as u32, value);
                    row.get_mut(column).into_iter().for_each(|cell| *cell = value);
                }
                wanted_rows.extend(row);
            }
            sets.push(writer.finish(batch.points_mut()));
        }
        batch.push_run(run, Step::default(), sets);
    }
    let (mut program, [rows, positions]) = program()?;
    program.load(&batch)?;
    program.run()?;
    assert!(program.read(rows)? == wanted_rows);
    let [found, wanted] =
        [program.read(positions)?, wanted_positions].map(|all| Matrix::from_f32(WIDTH, &all));
    assert_close("positions", &found, &wanted, 2e-5);
    Ok(())
}

#[test]
fn records_from_no_writer_stay_within_the_points() -> Result<()> {
    let ((mut program, [rows, _]), mut batch) = (program()?, Batch::new());
    let record = |channel| Point { birth: 2.0, death: 0.0, channel };
    batch.points_mut().extend([5, u32::MAX, 0, 1 << 20].map(record));
    // One more row than it has points, from point 1 on.
    batch.push_run(0, Step::default(), [Set::of_points(1..3)]);
    program.load(&batch)?;
    program.run()?;
    let found = program.read(rows)?;
    assert_eq!([5, 2 * COLUMNS + 5].map(|place| found[place]), [2.0; 2]);
    assert_eq!(found.iter().sum::<f32>(), 4.0);

    batch.push_run(1, Step::default(), [Set::of_points(1..4)]);
    let refusal = program.load(&batch).unwrap_err().to_string();
    assert!(refusal.contains("set 1 is not a range of the batch's 4 points"), "{refusal}");
    assert!(Tape::inference(&Parameters::new()).apply(Positions { width: 40 }).is_err());
    Ok(())
}
