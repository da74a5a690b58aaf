//! Several methods on shared folds: their scores, their differences, and methods from outside.

use std::time::Duration;

use ppe::study::{Candidate, Compare, Comparison, Difference, Folds, Method, Selection};
use ppe::{CrossValidation, Diagrams, ErrorKind, Trainer};
use serde_json::json;

use crate::search::{find, search, small};
use crate::support::{assert_refused, fast_device, measured, tiny, toy};

fn compare(folds: usize, seeds: usize) -> Compare {
    let mut compare = Compare::default();
    (compare.folds, compare.seeds) = (Folds::random(folds), seeds);
    compare
}

/// With `se = sqrt((1 / k + ratio) * d.var(ddof=1))`, these are SciPy's
/// `stats.t.interval(0.95, k - 1, d.mean(), se)` and `2 * stats.t.sf(abs(d.mean()) / se, k - 1)`.
#[test]
fn intervals_and_p_values_are_scipys() {
    let cases = [
        (2, 1.0, [-0.7352727261049405, 0.8052727261049406, 0.6666666666666666]),
        (3, 0.5, [-0.10536950999030859, 0.19203617665697525, 0.33659652799622264]),
        (4, 0.3333333333333333, [-0.09156908832134134, 0.14156908832134132, 0.5438862110114103]),
        (5, 0.25, [-0.05346729644285147, 0.10146729644285146, 0.43819867819833064]),
        (10, 0.1111111111111111, [-0.023967480605953346, 0.053967480605953355, 0.4064977663976627]),
        (11, 0.3, [-0.03466892034534693, 0.07466892034534695, 0.43397718891581427]),
        (1000, 0.001001001001001001, [0.016665203753618726, 0.02323479624638128, 1.0285048582099619e-30]),
    ];
    for (folds, ratio, expected) in cases {
        let differences: Vec<_> = (0..folds).map(|i| f64::from((7 * i * i + 3) % 11 - 3) / 100.0).collect();
        let found = Difference::over_folds(&differences, ratio).unwrap();
        let [low, high] = found.interval.unwrap();
        for (found, expected) in [low, high, found.p_value.unwrap()].into_iter().zip(expected) {
            assert!((found - expected).abs() < 1e-9, "{folds} folds: {found} is not {expected}");
        }
    }
    let [one, level] = [&[0.5][..], &[0.5, 0.5]].map(|own| Difference::over_folds(own, 1.0).unwrap());
    assert_eq!(
        (one.interval, one.p_value, level.interval, level.p_value),
        (None, None, Some([0.5; 2]), None)
    );
    assert_eq!(Difference::over_folds(&[], 1.0), None);
}

#[test]
fn each_method_scores_as_cv_or_search_would_and_one_that_diverges_stops_no_other() {
    let (data, config) = (measured(36, 0), small("epochs = 4\nmembers = 1\nmetric = 'rmse'"));
    let mut methods =
        ["ppe", "rate=1e30", "layers=2", "dropout=0:3"].map(|text| Method::parse(text, &config).unwrap());
    methods[3].space = Some("rate = [1e-4, 1e-3, 1e-2]".parse().unwrap());
    let mut comparison =
        compare(3, 2).run(&mut Trainer::new(fast_device()), &data, &config, &methods).unwrap();
    assert!(comparison.methods.drain(1..3).all(|part| part.name.ends_with(" alone")));
    let cv = |method: &Method| {
        CrossValidation::new(3, 2).run(&mut Trainer::new(fast_device()), &data, &method.config)
    };
    let tuned = find(&search("rate = [1e-4, 1e-3, 1e-2]", [3, 3, 2]), &data, &methods[3].config);
    let expected = [(0, cv(&methods[0]).unwrap()), (2, cv(&methods[2]).unwrap()), (3, tuned.scores)];
    for (place, scores) in &expected {
        let entry = &comparison.methods[*place];
        assert_eq!(
            (entry.mean, &entry.metrics, comparison.baseline),
            (scores.mean, &scores.metrics, scores.baseline)
        );
        let pairs = scores.folds.iter().zip(&expected[0].1.folds);
        let differences: Vec<_> =
            pairs.map(|(own, first)| own.score.unwrap() - first.score.unwrap()).collect();
        assert_eq!(entry.difference, Difference::over_folds(&differences, 0.5).filter(|_| *place > 0));
        assert!(entry.seconds > 0.0);
    }
    assert_eq!((comparison.methods[1].mean, comparison.methods[1].difference), (None, None));
    assert!(comparison.warnings.iter().any(|warning| warning.starts_with("rate=1e30: training diverged")));
    assert_eq!((comparison.methods[3].trials, comparison.methods[3].choices.len()), (3, 3));
    assert!(comparison.to_string().contains("below zero beats ppe"));
}

#[test]
fn a_bad_method_is_refused_before_any_is_trained() {
    let (data, config) = (toy(24, 2), small(""));
    let faults = [
        ("gudhi", "\"gudhi\" is not one of ppe, mlp"),
        ("ppe", "two methods are named \"ppe\""),
        ("mean+sum", "mean and sum both name the body"),
        ("raw+query+mlp", "raw and mlp both name the encoder"),
        ("width=33", "method \"width=33\""),
        ("depth=2", "unknown field"),
        ("seed=1", "its seed differs"),
        ("metric=f1", "task or metric differs"),
        ("layers=2:0", "cannot make 0 trials"),
    ];
    for (text, words) in faults {
        let mut trainer = Trainer::new(fast_device()).on_progress(|_| panic!("a method was trained"));
        let result = Method::parse(text, &config).and_then(|bad| {
            compare(2, 1).run(&mut trainer, &data, &config, &[Method::new("ppe", config.clone()), bad])
        });
        assert_refused(result, ErrorKind::Input, words);
    }
    let reference = Method::parse("ppe", &"method = 'xpert'".parse().unwrap()).unwrap();
    assert_eq!(reference.config.settings(&data).unwrap().architecture.method().to_string(), "ppe");
    let begun = compare(2, 1).begin(&data, &config).unwrap();
    assert_refused(begun.check(&toy(25, 2), &[]), ErrorKind::Input, "other data");
}

#[test]
fn an_unread_setting_is_mentioned_only_if_it_is_the_methods_own() {
    let (data, config) = (toy(12, 2), tiny("epochs = 1"));
    let methods = ["sum", "mean+layers=3"].map(|text| Method::parse(text, &config).unwrap());
    let comparison = compare(2, 1).run(&mut Trainer::new(fast_device()), &data, &config, &methods).unwrap();
    let unread: Vec<_> = comparison.warnings.iter().filter(|own| own.contains("no effect")).collect();
    assert_eq!(
        unread,
        ["mean+layers=3: the setting `layers` has no effect with this method, encoder and body"]
    );
}

/// It is right on the validation rows of these folds, and on the test rows of those.
fn candidate(comparison: &Comparison, name: &str, validation: &[usize], test: &[usize]) -> Candidate {
    let one_seed = |rows: &[usize], is_right: bool| {
        vec![
            rows.iter()
                .flat_map(|row| if (row % 2 == 0) == is_right { [1.0, 0.0] } else { [0.0, 1.0] })
                .collect(),
        ]
    };
    let splits = || comparison.partition().splits.iter().enumerate();
    Candidate {
        values: json!({ "name": name }),
        validation: splits()
            .map(|(fold, split)| one_seed(split.validation(), validation.contains(&fold)))
            .collect(),
        test: splits().map(|(fold, split)| one_seed(split.test(), test.contains(&fold))).collect(),
    }
}

fn begun(data: &Diagrams, selection: Selection) -> Comparison {
    let mut compare = compare(3, 1);
    compare.selection = Some(selection);
    compare.begin(data, &small("")).unwrap()
}

#[cfg(feature = "plot")]
#[test]
fn the_chart_of_differences_names_every_method() {
    let data = toy(60, 2);
    let mut comparison = begun(&data, Selection::Nested);
    for count in 0..35 {
        let own = candidate(&comparison, "", &[], &[count % 3]);
        comparison.add(&format!("sliced-wasserstein-{count:02}"), &[own], Duration::ZERO).unwrap();
        if [1, 2, 9, 34].contains(&count) {
            let page = ppe::study::Report::of_comparison(&comparison, &data).unwrap().html().unwrap();
            let chart = &page[page.find("<svg").unwrap()..page.find("</svg>").unwrap()];
            assert!(comparison.methods[1..].iter().all(|entry| chart.contains(&entry.name)), "{count}");
        }
    }
}

#[test]
fn an_outside_method_is_chosen_by_validation_rows_alone() {
    let data = toy(60, 2);
    for (selection, choices, scores) in
        [(Selection::Nested, [1, 2, 2], [1.0, 0.0, 1.0]), (Selection::Pooled, [2; 3], [0.0, 0.0, 1.0])]
    {
        let mut comparison = begun(&data, selection);
        let perfect = Candidate { validation: Vec::new(), ..candidate(&comparison, "", &[], &[0, 1, 2]) };
        comparison.add("perfect", &[perfect], Duration::from_secs(2)).unwrap();
        let mut candidates =
            [("best on test", &[][..], &[0, 1, 2][..]), ("first", &[0], &[0]), ("others", &[1, 2], &[2])]
                .map(|(name, validation, test)| candidate(&comparison, name, validation, test));
        assert_eq!(comparison.choose(&candidates).unwrap(), choices);
        comparison.add("<b>all</b>", &candidates, Duration::ZERO).unwrap();
        candidates[0].test.clear();
        comparison.add("winners", &candidates, Duration::ZERO).unwrap();
        for entry in &comparison.methods[1..] {
            assert_eq!(
                (&entry.folds[..], &entry.choices[2]),
                (&scores.map(Some)[..], &json!({ "name": "others" }))
            );
            assert_eq!(entry.difference, Difference::over_folds(&scores.map(|score| score - 1.0), 0.5));
        }
        let warned = comparison
            .warnings
            .iter()
            .filter(|warning| warning.starts_with("<b>all</b>, winners: each fold's test rows"));
        assert_eq!(
            (warned.count(), comparison.methods[0].seconds),
            (usize::from(selection == Selection::Pooled), 2.0)
        );
        #[cfg(feature = "plot")]
        {
            let page = ppe::study::Report::of_comparison(&comparison, &data).unwrap().html().unwrap();
            assert!(page.contains("&lt;b&gt;all") && !page.contains("<b>") && page.contains("<svg"));
        }
    }
}

#[test]
fn outside_predictions_of_the_wrong_shape_are_refused_with_their_place() {
    let mut comparison = begun(&toy(60, 2), Selection::Nested);
    let good = candidate(&comparison, "", &[0, 1, 2], &[0, 1, 2]);
    type Spoil = fn(&mut Candidate);
    let faults: [(Spoil, &str); 4] = [
        (|own| own.validation.truncate(2), "candidate 0: the validation predictions are for 2 folds, not 3"),
        (|own| own.test[1].clear(), "the test predictions of fold 1 are missing"),
        (|own| own.test[2][0].truncate(5), "of fold 2, seed 0 are 5 values, not 20 x 2"),
        (|own| own.validation[0][0][1] = f32::NAN, "of fold 0, seed 0 hold NaN"),
    ];
    for (spoil, words) in faults {
        let mut bad = good.clone();
        spoil(&mut bad);
        assert_refused(comparison.add("bad", &[bad, good.clone()], Duration::ZERO), ErrorKind::Input, words);
    }
    assert_refused(comparison.add("bad", &[], Duration::ZERO), ErrorKind::Input, "no candidates");
    assert!(comparison.methods.is_empty());

    let mut failed = good.clone();
    failed.validation[1][0].clear();
    assert_eq!(comparison.choose(&[failed, good]).unwrap(), [0, 1, 0]);
}

#[cfg(feature = "cli")]
#[test]
fn the_command_runs_every_named_method_and_says_when_times_are_not_whole() {
    let folder = crate::program::Folder::new();
    folder.write("deep.toml", "layers = 2");
    let options = format!(
        "--folds 2 --seeds 1 --epochs 1 --members 1 --width 32 --heads 2 --layers 1 --device {}",
        crate::program::fast_device_name()
    );
    let table = folder.run(&format!("compare toy.npz {options}")).out;
    let names =
        table.lines().skip(1).map_while(|line| line.split("  ").next().filter(|name| !name.is_empty()));
    let parts = ["ppe, network alone", "ppe, ridge head alone"];
    assert_eq!(names.collect::<Vec<_>>(), [&Method::ALL[..1], &parts, &Method::ALL[1..]].concat());

    let command = format!(
        "compare toy.npz {options} --ridge off --methods raw+deepsets:2,deep.toml --json --report out --checkpoint saved"
    );
    let (first, again) = (folder.run(&command), folder.run(&command));
    let methods = &first.json()["methods"];
    assert_eq!([0, 1, 2].map(|place| methods[place]["trials"].as_u64().unwrap()), [1, 2, 1]);
    assert_eq!((&methods[0]["name"], &methods[2]["settings"]["layers"]), (&json!("ppe"), &json!(2)));
    assert_eq!(
        (&methods[1]["settings"]["encoder"], &methods[1]["settings"]["body"]),
        (&json!("raw"), &json!("deepsets"))
    );
    assert!(
        !first.err.contains("from a checkpoint") && again.err.contains("from a checkpoint"),
        "{}",
        again.err
    );
    let report: serde_json::Value = serde_json::from_slice(&folder.read("out/report.json")).unwrap();
    assert_eq!(report["comparison"]["methods"], again.json()["methods"]);
    folder.refuses("compare toy.npz --methods nothing", "is not one of");
}

#[test]
fn the_sign_of_an_exponent_does_not_split_a_methods_name() {
    let config = Method::parse("raw+clip=1e+3+rate=2E-3+decay=+1.5e+0+sum", &small("")).unwrap().config;
    assert_eq!(config, small("encoder = 'raw'\nclip = 1000.0\nrate = 0.002\ndecay = 1.5\nbody = 'sum'"));
    assert_eq!(
        Method::parts("ties=none+3.toml+layers=2+1.toml"),
        ["ties=none", "3.toml", "layers=2", "1.toml"]
    );
}
