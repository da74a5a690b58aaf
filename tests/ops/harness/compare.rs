//! How near is near enough, and messages that say where it was not. NaN never passes.

use std::fmt::Write;

use ppe::ops::{Precision, Rows};

use super::reference::evaluate;
use super::{Arithmetic, Matrix, Mode, Net, Run, device};

/// What f32 rounding may add up to, as a share of a tensor's largest value.
const F32_SHARE: f64 = 2e-5;
/// A GPU may err this many times as much as plain bf16 arithmetic does.
const BF16_FACTOR: f64 = 2.0;
/// Plain bf16 arithmetic's error is the worst of this many draws of its roundings. One draw is no
/// measure for a tensor of a few values: a second draw often errs twice as much as the first.
const BF16_DRAWS: u32 = 8;
/// A set with this many rows is also judged alone: long sets have small values, whose errors would
/// hide behind those of short sets.
const ROWS_JUDGED_ALONE: usize = 15;

/// One run's part of an output or a gradient.
#[derive(Clone)]
pub struct Tensor {
    pub name: String,
    /// `None` for a parameter's gradient.
    pub rows: Option<Rows>,
    pub matrix: Matrix,
}

impl Tensor {
    pub fn new(name: &str, rows: Option<Rows>, matrix: Matrix) -> Self {
        Self { name: name.into(), rows, matrix }
    }

    pub fn gradient(of: &str, rows: Option<Rows>, matrix: Matrix) -> Self {
        Self::new(&format!("gradient of {of}"), rows, matrix)
    }
}

#[derive(Clone, Copy)]
struct Element {
    /// The run's place in the batch, the row and the column.
    place: [usize; 3],
    found: f64,
    exact: f64,
    /// The error of plain bf16 arithmetic; 0 on the CPU.
    plain_error: f64,
}

impl Element {
    fn error(&self) -> f64 {
        if self.found.is_finite() && self.exact.is_finite() {
            (self.found - self.exact).abs()
        } else {
            f64::INFINITY
        }
    }
}

fn elements(run: usize, found: &Matrix, exact: &Matrix, plain: &Matrix) -> Vec<Element> {
    assert_eq!((found.rows, found.cols), (exact.rows, exact.cols));
    let element = |i: usize| Element {
        place: [run, i / exact.cols, i % exact.cols],
        found: found.values[i],
        exact: exact.values[i],
        plain_error: (plain.values[i] - exact.values[i]).abs(),
    };
    (0..exact.values.len()).map(element).collect()
}

/// The size of some errors.
#[derive(Clone, Copy, Default)]
pub struct Errors {
    pub largest: f64,
    pub root_mean_square: f64,
}

impl Errors {
    fn of(elements: &[Element], value: impl Fn(&Element) -> f64) -> Self {
        let squares: f64 = elements.iter().map(|element| value(element).powi(2)).sum();
        Self {
            largest: elements.iter().map(|element| value(element).abs()).fold(0.0, f64::max),
            root_mean_square: (squares / elements.len().max(1) as f64).sqrt(),
        }
    }

    fn plain(elements: &[Element]) -> Self {
        Self::of(elements, |element| element.plain_error)
    }
}

fn share_of_largest(share: f64, elements: &[Element]) -> f64 {
    share * Errors::of(elements, |element| element.exact).largest
}

/// Describes the worst element if the errors are past `slack` plus what `plain` allows.
fn judge(
    elements: &[Element],
    slack: f64,
    plain: Errors,
    locate: &dyn Fn([usize; 3]) -> String,
) -> Option<String> {
    let worst = elements.iter().max_by(|a, b| a.error().total_cmp(&b.error()))?;
    let [limit, mean_limit] =
        [plain.largest, plain.root_mean_square].map(|error| slack + BF16_FACTOR * error);
    let mean = Errors::of(elements, Element::error).root_mean_square;
    if mean <= mean_limit && worst.error() <= limit {
        return None;
    }
    let wrong: Vec<&Element> = elements.iter().filter(|element| element.error() > limit).collect();
    let mut message = format!(
        "worst at {}: found {:.6e}, expected {:.6e}, error {:.2e} (limit {limit:.2e}); \
         rms error {mean:.2e} (limit {mean_limit:.2e})",
        locate(worst.place),
        worst.found,
        worst.exact,
        worst.error(),
    );
    if let [first, .., last] = wrong[..] {
        let (count, all, first, last) =
            (wrong.len(), elements.len(), locate(first.place), locate(last.place));
        write!(message, "\n    {count} of {all} are past the limit, from {first} to {last}").unwrap();
    }
    Some(message)
}

fn locate(run: &Run, rows: Option<Rows>, row: usize, col: usize) -> String {
    let set = match rows {
        Some(Rows::Tokens) => run
            .sets
            .iter()
            .enumerate()
            .find(|(_, set)| set.contains(&row))
            .map(|(index, set)| format!(" (row {} of the {} of set {index})", row - set.start, set.len())),
        Some(Rows::Sets) => Some(format!(" (a set of {} rows)", run.sets[row].len())),
        None => None,
    };
    format!("run {} row {row}{} column {col}", run.index, set.unwrap_or_default())
}

/// The verdicts on each part of tensor number `t`: all runs together, then each long set.
fn verdicts(runs: &[Run], t: usize, [found, exact, plain]: [&[Vec<Tensor>]; 3]) -> Vec<Option<String>> {
    let Tensor { name, rows, matrix } = &exact[0][t];
    let of_runs: Vec<Vec<Element>> = (0..runs.len())
        .map(|r| elements(r, &found[r][t].matrix, &exact[r][t].matrix, &plain[r][t].matrix))
        .collect();
    let all = of_runs.concat();
    let (slack, whole) = (share_of_largest(F32_SHARE, &all), Errors::plain(&all));
    let locate = |[run, row, col]: [usize; 3]| locate(&runs[run], *rows, row, col);
    let mut verdicts = vec![judge(&all, slack, whole, &locate).map(|fault| format!("{name}: {fault}"))];
    for (run, own) in runs.iter().zip(&of_runs).filter(|_| *rows == Some(Rows::Tokens)) {
        for set in run.sets.iter().filter(|set| set.len() >= ROWS_JUDGED_ALONE) {
            let set = &own[set.start * matrix.cols..set.end * matrix.cols];
            let fault = judge(set, slack, Errors { largest: whole.largest, ..Errors::plain(set) }, &locate);
            verdicts.push(fault.map(|fault| format!("{name}, in one set: {fault}")));
        }
    }
    verdicts
}

/// Fails with every tensor that is too far from the reference.
pub fn assert_matches_reference(net: &Net, mode: Mode, runs: &[Run], found: &[Vec<Tensor>]) {
    let reference =
        |arithmetic| runs.iter().map(|run| evaluate(net, run, mode, arithmetic)).collect::<Vec<_>>();
    let exact = reference(Arithmetic::Exact);
    assert_eq!((found.len(), found[0].len()), (exact.len(), exact[0].len()));
    let against = |plain: &[Vec<Tensor>]| -> Vec<_> {
        (0..exact[0].len()).map(|t| verdicts(runs, t, [found, &exact, plain])).collect()
    };

    let mut faults = against(&exact);
    for draw in (0..BF16_DRAWS).filter(|_| device().precision() == Precision::Half) {
        let stretch = (f64::from(draw) / f64::from(BF16_DRAWS)).exp2();
        let verdicts = against(&reference(Arithmetic::Bf16(stretch)));
        for (fault, verdict) in faults.iter_mut().flatten().zip(verdicts.into_iter().flatten()) {
            *fault = fault.take().and(verdict);
        }
        if faults.iter().flatten().all(Option::is_none) {
            break;
        }
    }
    let faults: Vec<String> =
        faults.into_iter().filter_map(|parts| parts.into_iter().flatten().next()).collect();
    assert!(faults.is_empty(), "{} ({mode:?}) on {}:\n  {}", net.name, device(), faults.join("\n  "));
}

fn judge_matrix(found: &Matrix, expected: &Matrix, share: f64, plain: Errors) -> Option<String> {
    let all = elements(0, found, expected, expected);
    judge(&all, share_of_largest(share, &all), plain, &|[_, row, col]| format!("row {row} column {col}"))
}

/// Describes the fault if `found` errs by more than f32 rounding and twice `plain`.
pub fn excess_error(found: &Matrix, expected: &Matrix, plain: Errors) -> Option<String> {
    judge_matrix(found, expected, F32_SHARE, plain)
}

/// No element may be further from `expected` than `share` of its largest value.
#[track_caller]
pub fn assert_close(what: &str, found: &Matrix, expected: &Matrix, share: f64) {
    if let Some(fault) = judge_matrix(found, expected, share, Errors::default()) {
        panic!("{what} on {}: {fault}", device());
    }
}

/// Both hold the same finite values, bit for bit.
#[track_caller]
pub fn assert_same_bits(what: &str, run: &Run, first: &[Tensor], second: &[Tensor]) {
    assert_eq!(first.len(), second.len());
    let mut faults = String::new();
    for (Tensor { name, rows, matrix }, other) in first.iter().zip(second) {
        let all = elements(0, &other.matrix, matrix, matrix);
        let mut differing =
            all.iter().filter(|e| e.found.to_bits() != e.exact.to_bits() || !e.found.is_finite());
        if let Some(Element { place: [_, row, col], found, exact, .. }) = differing.next() {
            let (count, place) = (1 + differing.count(), locate(run, *rows, *row, *col));
            write!(
                faults,
                "\n  {name}: {count} of {} differ, first at {place}: {exact:e}, then {found:e}",
                all.len()
            )
            .unwrap();
        }
    }
    assert!(faults.is_empty(), "{what} on {}:{faults}", device());
}
