//! Misuse of the tape gives an error that says what is wrong, and never a panic.

use ppe::ops::Precision::{Full, Half};
use ppe::ops::Rows::{Sets, Tokens};
use ppe::ops::{
    Add, Affine, Attention, Batch, CrossEntropy, FeedForward, FirstRows, LayerNorm, Linear, Parameters,
    Point, Set, SquaredError, Step, Weights,
};
use ppe::tape::Tape;
use ppe::{ErrorKind, Result};

use crate::harness::{Mode, Net, Node, Runner, device};

#[track_caller]
fn refused<T>(result: Result<T>, words: &str) {
    let Err(error) = result else { panic!("accepted; expected an error with {words:?}") };
    assert!(
        error.kind() == ErrorKind::Input && error.to_string().contains(words),
        "{error:?} lacks {words:?}"
    );
}

fn batch_of(run: usize, step: Step, set: Set) -> Batch {
    let mut batch = Batch::new();
    batch.push_run(run, step, [set]);
    batch
}

#[test]
fn parameters_of_impossible_sizes() {
    let mut parameters = Parameters::new();
    refused(parameters.matrix(33, 32), "33 x 32");
    refused(parameters.table(0, 4), "empty");
    refused(parameters.table(usize::MAX, 2), "past");
    refused(ppe::ops::Embed::new(&mut parameters, 32, usize::MAX, 1), "past");
    assert!(parameters.is_empty());
}

#[test]
fn operands_that_do_not_fit_their_op() -> Result<()> {
    let mut parameters = Parameters::new();
    let (square, up) = (parameters.affine(32, 32)?, parameters.affine(64, 32)?);
    let (norm, too_wide) = (parameters.norm(32)?, parameters.norm(544)?);
    let mut tape = Tape::training(&parameters);
    let (full, half) = (tape.input(Tokens, 32, Full)?, tape.input(Tokens, 32, Half)?);
    let (wide, odd) = (tape.input(Tokens, 544, Full)?, tape.input(Tokens, 5, Full)?);
    let (qkv, sets) = (tape.input(Tokens, 96, Half)?, tape.input(Sets, 32, Full)?);

    refused(tape.input(Tokens, 0, Full), "0 columns");
    refused(tape.apply(Linear::new(wide, square)), "must be a 32 x 544 matrix");
    refused(tape.apply(Linear::new(full, Affine { bias: up.bias, ..square })), "bias");
    refused(tape.apply(Linear::new(half, square).norm(norm)), "Full precision");
    refused(tape.apply(Linear::new(full, square).residual(sets)), "residual");
    refused(tape.apply(Linear::new(full, Parameters::new().affine(96, 32)?)), "not one of the tape's");
    refused(tape.apply(FeedForward { x: full, norm, up, down: square, dropout: false }), "down projection");
    refused(tape.apply(LayerNorm { x: wide, table: too_wide }), "limit of 512");
    refused(tape.apply(LayerNorm { x: full, table: square.bias }), "2 x 32 table");
    refused(tape.apply(Add(full, half)), "second operand");
    refused(tape.apply(Add(odd, odd)), "5 columns");
    refused(tape.apply(Add(full, Tape::training(&parameters).input(Sets, 64, Half)?)), "another tape");
    refused(tape.apply(FirstRows(sets)), "must be Tokens");
    for heads in [0, 3, 8, usize::MAX] {
        refused(tape.apply(Attention::within(qkv, heads)), "96 columns");
    }
    refused(tape.apply(Attention::within(qkv, 2).scale(f32::NAN)), "scale is NaN");
    refused(tape.apply(Attention::within(qkv, 2).weights(full)), "weight");
    refused(tape.apply(Attention::readout(sets, qkv, 1)), "query");
    refused(tape.apply(CrossEntropy { logits: sets, classes: 33 }), "33 outputs");
    refused(tape.apply(CrossEntropy { logits: full, classes: 2 }), "must be Sets");
    refused(tape.apply(SquaredError { predictions: sets, targets: full }), "target");
    Ok(())
}

#[test]
fn a_tape_used_out_of_order() -> Result<()> {
    let mut parameters = Parameters::new();
    let head = parameters.affine(32, 32)?;
    let record = |mut tape: Tape| -> Result<_> {
        let x = tape.input(Sets, 32, Full)?;
        let logits = tape.apply(Linear::new(x, head).full_precision())?;
        let loss = tape.apply(CrossEntropy { logits, classes: 2 })?;
        Ok((tape, [x, logits, loss]))
    };
    let (mut tape, [_, _, loss]) = record(Tape::inference(&parameters))?;
    refused(tape.backward(loss), "inference tape");
    refused(tape.compile(&Weights::frozen(&device(), &Parameters::new(), 1)?), "other parameters");

    let (mut tape, [x, logits, loss]) = record(Tape::training(&parameters))?;
    refused(tape.backward(logits), "not the result of a loss");
    refused(tape.gradient(x), "has reached");
    tape.minimise(loss)?;
    refused(tape.gradient(logits), "only an input");
    refused(tape.backward(loss), "already");
    refused(tape.apply(Add(x, x)), "already");
    refused(tape.compile(&Weights::frozen(&device(), &parameters, 1)?), "frozen");
    Ok(())
}

#[test]
fn a_program_used_out_of_order() -> Result<()> {
    let parameters = Parameters::new();
    let mut tape = Tape::inference(&parameters);
    let x = tape.input(Tokens, 32, Full)?;
    let hidden = tape.apply(Add(x, x))?;
    let y = tape.apply(FirstRows(hidden))?;
    tape.output(y)?;
    let mut program = tape.compile(&Weights::frozen(&device(), &parameters, 1)?)?;
    refused(program.run(), "no batch");
    refused(program.write(x, &[]), "no batch");
    program.load(&batch_of(0, Step::default(), Set::of_rows(2)))?;
    refused(program.write(x, &[1.0; 32]), "2 x 32");
    refused(program.read(y), "not been run");
    program.write(x, &[1.0; 64])?;
    program.run()?;
    refused(program.read(hidden), "Tape::output");
    refused(program.gradient(0), "no gradient");
    assert_eq!(program.read(y)?, [2.0; 32]);
    refused(program.load(&batch_of(0, Step::default(), Set::of_rows(0))), "no first row");
    refused(program.run(), "no batch");
    refused(program.load(&batch_of(0, Step::default(), Set::of_rows(usize::MAX))), "more than");
    Ok(())
}

#[test]
fn bad_batches_are_refused_and_the_program_goes_on() {
    let mut net = Net::new("a program after bad batches");
    let tokens = net.embed(32, 16, 1);
    let logits = net.push(Node::FirstRows(tokens));
    net.push(Node::CrossEntropy { logits, classes: 3 });
    let mut runner = Runner::new(&net, Mode::Inference);
    let (step, set) = (Step::default(), Set::of_points(0..2));
    let mut twice = batch_of(1, step, set);
    twice.push_run(1, step, [set]);
    for (mut batch, words) in [
        (Batch::new(), "no sets"),
        (twice, "ascending"),
        (batch_of(4, step, set), "below 4"),
        (batch_of(0, step, Set::of_points(1..3)), "2 points"),
        (batch_of(0, step, Set::of_points(0..usize::MAX)), "2 points"),
        (batch_of(0, step, Set::of_rows(0)), "Set::of_points"),
        (batch_of(0, step, set.label(3)), "label 3"),
        (batch_of(0, step, set.weight(-1.0)), "weight is -1"),
        (batch_of(0, step, set.weight(f32::NAN)), "weight is NaN"),
        (batch_of(0, Step { dropout: 1.0, ..step }, set), "dropout is 1"),
        (batch_of(0, Step { smoothing: 1.5, ..step }, set), "smoothing is 1.5"),
        (batch_of(0, Step { rate: f32::NAN, ..step }, set), "rate is NaN"),
        (batch_of(0, Step { decay: -1.0, ..step }, set), "decay is -1"),
        (batch_of(0, Step { clip: 0.0, ..step }, set), "clip is 0"),
        (batch_of(0, Step { number: 0, ..step }, set), "number is 0"),
    ] {
        batch.points_mut().extend([Point::default(); 2]);
        refused(runner.program.load(&batch), words);
    }
    runner.check(&net.draw_group());
}

#[test]
fn weights_of_the_wrong_run_length_or_kind() -> Result<()> {
    let mut parameters = Parameters::new();
    parameters.norm(32)?;
    refused(Weights::frozen(&device(), &parameters, 0), "0 runs");
    let weights = Weights::frozen(&device(), &parameters, 2)?;
    refused(weights.write(0, &[0.0; 3]), "3 weights");
    refused(weights.read(2), "no run 2");
    refused(weights.snapshot(0), "frozen");
    refused(weights.restore(0), "frozen");
    refused(weights.take_progress(), "frozen");
    Ok(())
}

#[test]
fn a_table_is_written_alone_and_a_packed_matrix_is_not() -> Result<()> {
    let mut parameters = Parameters::new();
    let (affine, table) = (parameters.affine(32, 32)?, parameters.table(2, 32)?);
    let weights = Weights::frozen(&device(), &parameters, 2)?;
    weights.write_table(1, table, &[3.0; 64])?;
    let mut wanted = vec![0.0; parameters.len()];
    assert_eq!(weights.read(0)?, wanted);
    wanted[table.range()].fill(3.0);
    assert_eq!(weights.read(1)?, wanted);
    refused(weights.write_table(0, table, &[0.0; 3]), "3 values");
    refused(weights.write_table(0, affine.weight, &[0.0; 1024]), "do not fill a table");
    Ok(())
}

#[test]
fn a_batch_past_the_memory_limit_is_refused_and_a_smaller_one_runs() -> Result<()> {
    let parameters = Parameters::new();
    let mut tape = Tape::inference(&parameters);
    let x = tape.input(Tokens, 32, Full)?;
    let mut program = tape.compile(&Weights::frozen(&device().with_max_memory(8 << 20), &parameters, 1)?)?;
    let error = program.load(&batch_of(0, Step::default(), Set::of_rows(1 << 20))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    program.load(&batch_of(0, Step::default(), Set::of_rows(1)))?;
    program.write(x, &[3.0; 32])?;
    program.run()?;
    assert_eq!(program.read(x)?, [3.0; 32]);
    // 7 MiB, which fit only without room to spare.
    program.load(&batch_of(0, Step::default(), Set::of_rows(7 << 13)))
}

#[test]
fn pooling_ops_and_rates_that_do_not_fit() -> Result<()> {
    use ppe::ops::{FourierSums, Gelu, LearnedRow, Means, PointTokens, TokenSums};

    let mut parameters = Parameters::new();
    let (frequencies, narrow) = (parameters.table(16, 2)?, PointTokens::new(&mut parameters, 5, 1)?);
    let mut tape = Tape::training(&parameters);
    let (sets, odd) = (tape.input(Sets, 32, Half)?, tape.input(Tokens, 5, Full)?);
    refused(tape.apply(TokenSums::of(sets)), "must be Tokens");
    refused(tape.apply(TokenSums::of(odd)), "5 columns");
    refused(tape.apply(Gelu::of(odd)), "5 columns");
    refused(tape.apply(narrow), "5 columns");
    refused(tape.apply(Means::of(sets)), "Full precision");
    refused(tape.apply(LearnedRow(frequencies)), "1 x 2 table");
    refused(tape.apply(FourierSums::new(narrow.table(), 1)), "5 x 2 table");
    refused(tape.apply(FourierSums::new(frequencies, usize::MAX).apart()), "columns");
    refused(tape.scale_rate(frequencies, f32::NAN), "above 0");
    refused(tape.scale_rate(Parameters::new().table(3, 3)?, 1.0), "another tape");

    let mut tape = Tape::inference(&parameters);
    tape.apply(FourierSums::new(frequencies, 1))?;
    let mut program = tape.compile(&Weights::frozen(&device(), &parameters, 1)?)?;
    refused(program.load(&batch_of(0, Step::default(), Set::of_points(0..1))), "batch's 0 points");
    Ok(())
}
