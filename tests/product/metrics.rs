//! The scores against scikit-learn's, which `tools/metric_fixtures.py` has stored.

use std::collections::BTreeMap;

use ppe::diagram::Variables;
use ppe::task::{Metric, Truth};
use serde::Deserialize;

#[derive(Deserialize)]
struct Stored {
    cases: Vec<Case>,
}

#[derive(Debug, Deserialize)]
struct Case {
    labels: Option<Vec<u32>>,
    targets: Option<Vec<Option<f64>>>,
    several: Option<Vec<Option<f64>>>,
    outputs: usize,
    predictions: Vec<f32>,
    scores: BTreeMap<Metric, Option<f64>>,
}

#[test]
fn every_metric_equals_scikit_learns_with_ties_and_is_absent_where_undefined() {
    let stored: Stored =
        serde_json::from_slice(&std::fs::read("tests/fixtures/metrics.v1.json").unwrap()).unwrap();
    let mut seen = BTreeMap::<_, usize>::new();
    for case in &stored.cases {
        let names = (0..case.outputs).map(|output| output.to_string()).collect();
        let columns = |cells: &[Option<f64>]| {
            Variables::new(0..case.outputs, cells.iter().map(|own| own.unwrap_or(f64::NAN)).collect())
                .unwrap()
        };
        let truth = match (case.labels.clone(), &case.several) {
            (Some(codes), _) => Truth::Classes { names, codes },
            (_, Some(labels)) => Truth::Labels(columns(labels)),
            _ => Truth::Values(columns(case.targets.as_ref().unwrap())),
        };
        let rows: Vec<_> = (0..truth.rows()).collect();
        for (&metric, &wanted) in &case.scores {
            let score = metric.score(&truth, &rows, &case.predictions);
            let close = score.zip(wanted).is_some_and(|(a, b)| (a - b).abs() <= 1e-12 * b.abs().max(1.0));
            assert!(close || (score, wanted) == (None, None), "{metric} is {score:?} for {case:?}");
            *seen.entry((metric, wanted.is_some())).or_default() += 1;
        }
    }
    // All eight with a score, and F1, ROC-AUC, average precision and R2 without one.
    assert_eq!(seen.len(), 12, "{seen:?}");
}

#[test]
fn predictions_that_do_not_fit_have_no_score() {
    let truth = Truth::Classes { names: vec!["a".into(), "b".into()], codes: vec![0, 1] };
    assert_eq!(Metric::Accuracy.score(&truth, &[1], &[0.0, 1.0]), Some(1.0));
    for (metric, rows, predictions) in [
        (Metric::Accuracy, &[][..], &[][..]),
        (Metric::Accuracy, &[2], &[0.0, 1.0]),
        (Metric::Accuracy, &[1], &[1.0]),
        (Metric::Rmse, &[1], &[0.0, 1.0]),
    ] {
        assert_eq!(metric.score(&truth, rows, predictions), None);
    }
}

#[test]
fn less_error_has_more_merit_and_scores_are_shown_in_their_own_way() {
    assert!(
        Metric::Rmse.merit(0.1) > Metric::Rmse.merit(0.2) && Metric::Mae.merit(0.1) > Metric::Mae.merit(0.2)
    );
    assert!(Metric::R2.merit(0.2) > Metric::R2.merit(0.1));
    let shown =
        [(Metric::RocAuc, 0.7654), (Metric::R2, -0.25), (Metric::Rmse, 12.3456), (Metric::Mae, 2.5e-9)];
    assert_eq!(shown.map(|(metric, score)| metric.show(score)), ["76.5%", "-0.250", "12.35", "2.500e-9"]);
    assert_eq!(Metric::R2.show(-1e-9), "0.000");
    assert_eq!(
        (Metric::F1.show(None), "roc-auc".parse::<Metric>().unwrap().to_string()),
        ("-".into(), "roc_auc".into())
    );
}
