//! The values that travel with a batch's sets.

use ppe::Result;
use ppe::ops::{
    Batch, Extent, Linear, Parameters, Precision, Rows, Set, SetValues, SquaredError, Step, Weights,
};
use ppe::tape::Tape;

use crate::harness::device;

/// Runs 0, 2, 4 and so on, with these numbers of sets. Value c of the batch's set s is 100 s + c.
fn batch(sets: &[usize], width: usize) -> Batch {
    let mut batch = Batch::new();
    for (place, &count) in sets.iter().enumerate() {
        batch.push_run(2 * place, Step::default(), vec![Set::of_rows(1); count]);
    }
    let all = 0..sets.iter().sum();
    batch.values_mut().extend(all.flat_map(|set: usize| (0..width).map(move |col| (100 * set + col) as f32)));
    batch
}

#[test]
fn each_set_gets_its_own_values_in_batches_of_any_width() -> Result<()> {
    let mut parameters = Parameters::new();
    parameters.affine(32, 32)?;
    let mut tape = Tape::inference(&parameters);
    let (plain, padded) = (tape.apply(SetValues::new(33..36))?, tape.apply(SetValues::new(1..34).padded())?);
    let (plain, padded) = (tape.output(plain)?, tape.output(padded)?);
    let mut program = tape.compile(&Weights::frozen(&device(), &parameters, 7)?)?;
    program.reserve(&Extent::of_draws(&[1; 200], 130, 4).carrying_values(40))?;
    for (sets, width) in [(&[1, 64, 65, 130][..], 36), (&[17, 0, 63], 50), (&[3], 37)] {
        program.load(&batch(sets, width))?;
        program.run()?;
        let wanted = |columns: std::ops::Range<usize>, zeros: usize| -> Vec<f32> {
            let row =
                |set: usize| columns.clone().map(move |col| (100 * set + col) as f32).chain(vec![0.0; zeros]);
            (0..sets.iter().sum()).flat_map(row).collect()
        };
        assert_eq!((program.read(plain)?, program.read(padded)?), (wanted(33..36, 0), wanted(1..34, 31)));
    }

    let refusal = program.load(&batch(&[2], 35)).unwrap_err().to_string();
    assert!(refusal.contains("each set has 35 values, but the tape reads 36"), "{refusal}");
    let mut uneven = batch(&[2], 36);
    uneven.values_mut().push(0.0);
    assert!(program.load(&uneven).unwrap_err().to_string().contains("73 values for 2 sets"));
    assert!(Tape::inference(&parameters).apply(SetValues::new(0..usize::MAX)).is_err());
    Ok(())
}

#[test]
fn as_operand_and_target_they_give_the_gradient_that_written_inputs_do() -> Result<()> {
    let mut parameters = Parameters::new();
    let head = parameters.affine(32, 32)?;
    let weights = Weights::trainable(&device(), &parameters, 3)?;
    weights.write(2, &(0..parameters.len()).map(|place| (place as f32).sin() / 64.0).collect::<Vec<_>>())?;
    let mut batch = batch(&[5, 70], 34);
    let values = batch.values_mut().clone();
    let gradient = |written: bool| {
        let mut tape = Tape::training(&parameters);
        let [x, targets] = [0..32, 32..34].map(|columns| match written {
            true => tape.input(Rows::Sets, columns.len(), Precision::Full).unwrap(),
            false => tape.apply(SetValues::new(columns)).unwrap(),
        });
        let predictions = tape.apply(Linear::new(x, head).full_precision())?;
        let loss = tape.apply(SquaredError { predictions, targets })?;
        tape.backward(loss)?;
        let mut program = tape.compile(&weights)?;
        program.load(&batch)?;
        for (input, columns) in [(x, 0..32), (targets, 32..34)].into_iter().filter(|_| written) {
            let own: Vec<_> = values.chunks(34).flat_map(|row| &row[columns.clone()]).copied().collect();
            program.write(input, &own)?;
        }
        program.run()?;
        program.gradient(2)
    };
    let carried = gradient(false)?;
    assert!(carried == gradient(true)? && carried.iter().any(|&value| value != 0.0));
    Ok(())
}
