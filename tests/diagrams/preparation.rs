use ppe::Diagrams;
use ppe::diagram::{Channels, Coordinates, EssentialPoints, Preparation};
use rand::Rng;
use rand::seq::SliceRandom;

use crate::support::{Point, assert_refused, points_of, rng};

const INF: f64 = f64::INFINITY;

struct Fitted(Channels, Preparation);

impl Fitted {
    fn on(data: &Diagrams, rows: &[usize]) -> Self {
        let channels = Channels::of(data, EssentialPoints::Keep).unwrap();
        let preparation = Preparation::fit(Coordinates::Robust, &channels, data, rows).unwrap();
        Self(channels, preparation)
    }

    fn inputs(&self, data: &Diagrams, row: usize) -> (Vec<[f32; 2]>, Vec<u32>) {
        let prepared = self.1.apply(&self.0, data).unwrap();
        let (mut points, mut channels) = (Vec::new(), Vec::new());
        prepared.append(row, &mut points, &mut channels);
        assert_eq!(prepared.point_count(row), points.len());
        (points, channels)
    }
}

fn mapped(points: impl IntoIterator<Item = Point>) -> Vec<[f32; 2]> {
    let data = Diagrams::single(points).unwrap();
    Fitted::on(&data, &[0]).inputs(&data, 0).0
}

#[track_caller]
fn assert_close(a: &[[f32; 2]], b: &[[f32; 2]]) {
    assert_eq!(a.len(), b.len());
    for (a, b) in a.as_flattened().iter().zip(b.as_flattened()) {
        assert!((a - b).abs() <= 1e-6, "{a} against {b}");
    }
}

/// An ordinary channel, one of equal births, a constant one, and essential points.
fn varied(seed: u64, count: usize) -> Vec<Point> {
    let mut rng = rng(seed);
    let mut four = |_| {
        let [a, b, c] = rng.random::<[f64; 3]>();
        [(0, 0.0, a), (1, 3.0 + b, 3.0 + b + c), (2, 0.7, 0.7), (0, 0.0, INF)]
    };
    (0..count).flat_map(&mut four).collect()
}

#[test]
fn the_paper_keeps_raw_coordinates_and_counts_essential_points() {
    let data = Diagrams::single([(0, 0.0, INF), (0, 5.0, 700.0), (1, 3.0, -INF), (3, 9.0, 2.0)]).unwrap();
    let channels = Channels::of(&data, EssentialPoints::Drop).unwrap();
    assert_eq!(channels.names(), ["0", "3"]);
    let preparation = Preparation::fit(Coordinates::Raw, &channels, &data, &[0]).unwrap();
    assert_eq!(preparation.apply(&channels, &data).unwrap().check([0]).unwrap().essential, 2);
    assert_eq!(Fitted(channels, preparation).inputs(&data, 0), (vec![[5.0, 700.0], [9.0, 2.0]], vec![0, 1]));
}

#[test]
fn an_essential_point_is_its_birth_in_its_own_channel() {
    let data = Diagrams::single([(1, 2.0, INF), (1, 0.0, 8.0), (1, 6.0, INF)]).unwrap();
    let fitted = Fitted::on(&data, &[0]);
    assert_eq!(fitted.0.names(), ["1", "1 (essential)"]);
    assert_eq!(fitted.inputs(&data, 0), (vec![[0.0, 0.0], [0.0, 1.0], [1.0, 1.0]], vec![1, 0, 1]));
}

#[test]
fn units_and_origin_do_not_matter_in_training_or_after() {
    for (seed, count) in [(0, 3), (1, 40), (2, 3000)] {
        let coordinates = |scale: f64, shift: f64| {
            let later = vec![(2, 0.5, 0.9), (0, 0.2, INF), (1, 2.5, 5.0)];
            let moved = |(channel, b, d): Point| (channel, b * scale + shift, d * scale + shift);
            let data =
                Diagrams::from_diagrams([varied(seed, count), later].map(|all| all.into_iter().map(moved)));
            let data = data.unwrap();
            let fitted = Fitted::on(&data, &[0]);
            [fitted.inputs(&data, 0).0, fitted.inputs(&data, 1).0].concat()
        };
        for (scale, shift) in [(1e-6, 0.0), (1e6, 0.0), (1.0, 1e6), (1.0, -1e6), (1e-200, 0.0), (1e200, 0.0)]
        {
            assert_close(&coordinates(scale, shift), &coordinates(1.0, 0.0));
        }
    }
}

#[test]
fn tame_values_span_the_unit_interval() {
    let points: Vec<_> = varied(3, 5000).into_iter().filter(|point| point.0 == 1).collect();
    let values = mapped(points).into_flattened();
    assert_eq!(values.iter().copied().reduce(f32::min), Some(0.0));
    assert_eq!(values.iter().copied().reduce(f32::max), Some(1.0));
}

#[test]
fn a_wild_point_moves_no_other() {
    for count in [6, 50, 3000] {
        let tame = varied(4, count);
        for wild in [(0, 0.0, 1e12), (1, 1e9, 2e9), (1, -1e300, 1e300)] {
            assert_close(&mapped(tame.iter().copied().chain([wild]))[..tame.len()], &mapped(tame.clone()));
        }
    }
}

#[test]
fn the_few_values_of_a_nearly_constant_channel_set_its_scale() {
    let few = (1..=8).map(|step| (0, 1.0, 1.0 + f64::from(step)));
    let points = few.chain([(0, 1.0, 1e9)]).chain([(0, 1.0, 1.0 + f64::EPSILON); 2000]);
    assert_close(&mapped(points)[3..4], &[[0.0, 0.5]]);
}

#[test]
fn coordinates_are_always_finite() {
    let extremes = [f64::MIN, -1e39, -5e-324, 0.0, 5e-324, 1.0, f64::MAX];
    let pairs = extremes.into_iter().flat_map(|b| extremes.map(|d| [(0, b, d), (0, d, INF)]));
    let data = Diagrams::from_diagrams(pairs).unwrap();
    let channels = Channels::of(&data, EssentialPoints::Keep).unwrap();
    for (row, coordinates) in
        (0..data.len()).flat_map(|row| [(row, Coordinates::Raw), (row, Coordinates::Robust)])
    {
        let fitted =
            Fitted(channels.clone(), Preparation::fit(coordinates, &channels, &data, &[row]).unwrap());
        let values: Vec<_> =
            (0..data.len()).flat_map(|other| fitted.inputs(&data, other).0).flatten().collect();
        assert!(!values.is_empty() && values.iter().all(|x| x.is_finite()), "{:?}", points_of(&data, row));
    }
}

#[test]
fn the_fit_ignores_other_rows_and_the_order_of_points() {
    let training = varied(5, 500);
    let first = Diagrams::from_diagrams([training.clone(), vec![]]).unwrap();
    let second =
        Diagrams::from_diagrams([vec![(1, -2.0, 6.0); 500], training.into_iter().rev().collect()]).unwrap();
    assert_eq!(Fitted::on(&first, &[0]).1, Fitted::on(&second, &[1]).1);
}

#[test]
fn diagonal_points_are_dropped_only_if_training_had_none() {
    let data = Diagrams::from_diagrams([vec![(0, 0.0, 1.0)], vec![(0, 0.0, 1.0), (0, 0.5, 0.5)]]).unwrap();
    assert_eq!(Fitted::on(&data, &[1]).inputs(&data, 1).0, [[0.0, 1.0], [0.5, 0.5]]);
    let fitted = Fitted::on(&data, &[0]);
    assert_eq!(fitted.inputs(&data, 1).0, [[0.0, 1.0]]);
    assert_eq!(fitted.1.apply(&fitted.0, &data).unwrap().check([1]).unwrap().diagonal, 1);
}

#[test]
fn a_channel_only_in_the_test_fold_is_reported_and_dropped() {
    let data = Diagrams::from_diagrams([vec![(1, 0.0, 1.0)], vec![(0, 0.0, 1.0), (1, 0.0, 0.5)]]).unwrap();
    let data = data.with_channel_names(["rare", "common"]).unwrap();
    let fitted = Fitted::on(&data, &[0]);
    assert_eq!(fitted.inputs(&data, 1), (vec![[0.0, 0.5]], vec![1]));
    let prepared = fitted.1.apply(&fitted.0, &data).unwrap();
    assert_eq!(prepared.dropped([0]), Default::default());
    assert_eq!(prepared.dropped([1]).unseen_channels, ["rare"]);
    assert_eq!(prepared.check([1]).unwrap().unseen, 1);
}

#[test]
fn another_dimension_of_a_known_filtration_is_dropped_and_another_filtration_is_refused() {
    let points = |count: u16| Diagrams::single((0..count).map(|channel| (channel, 0.0, 1.0))).unwrap();
    // The last channel is named, but has no point.
    let data = points(3).with_channel_names(["rips H0", "Ord0 t=1", "plain", "idle"]).unwrap();
    let Fitted(channels, preparation) = Fitted::on(&data, &[0]);
    let channels: Channels = serde_json::from_value(serde_json::json!(channels)).unwrap();
    let unseen = |name: &str| {
        let given = points(2).with_channel_names(["plain", name]).unwrap();
        preparation.apply(&channels, &given).unwrap().check([0]).map(|dropped| dropped.unseen)
    };
    for name in ["rips H2", "rips_h1", "Ext1 t=1", "idle"] {
        assert_eq!(unseen(name).unwrap(), 1, "{name}");
    }
    for name in ["alpha H0", "Ext1 t=10", "rips", "plain H1", "H1"] {
        assert_refused(unseen(name), &format!("never saw channel {name:?}"));
    }
}

#[test]
fn channels_match_by_name_or_else_by_number() {
    let unnamed = Diagrams::single([(0, 0.0, 1.0), (1, 0.0, 1.0)]).unwrap();
    let named = |names: [&str; 2]| unnamed.clone().with_channel_names(names).unwrap();
    let fitted = Fitted::on(&named(["a", "b"]), &[0]);
    assert_eq!(fitted.inputs(&named(["b", "a"]), 0).1, [1, 0]);
    assert_eq!(fitted.inputs(&unnamed, 0).1, [0, 1]);
    assert_refused(
        fitted.1.apply(&fitted.0, &named(["a", "c"])).unwrap().check([0]),
        "never saw channel \"c\"",
    );
}

#[test]
fn a_preparation_survives_json_and_a_damaged_one_is_refused() {
    let data = Diagrams::single(varied(6, 20)).unwrap();
    let Fitted(channels, preparation) = Fitted::on(&data, &[0]);
    let text = serde_json::to_string(&(&channels, &preparation)).unwrap();
    assert_eq!(
        serde_json::from_str::<(Channels, Preparation)>(&text).unwrap(),
        (channels.clone(), preparation)
    );
    let (_, damaged): (Channels, Preparation) =
        serde_json::from_str(&text.replace("unit\":", "unit\":-")).unwrap();
    assert_refused(damaged.apply(&channels, &data), "damaged");
}

fn capped(points: &[Point], most: usize) -> Vec<[f32; 2]> {
    let data = Diagrams::single(points.iter().copied()).unwrap();
    let channels = Channels::of(&data, EssentialPoints::Keep).unwrap();
    let preparation =
        Preparation::fit_capped(Coordinates::Robust, Some(most), &channels, &data, &[0]).unwrap();
    Fitted(channels, preparation).inputs(&data, 0).0
}

#[test]
fn a_cap_keeps_each_channels_largest_absolute_lifetimes_and_every_essential_point() {
    let essential = [(1, 1.0, INF), (1, 2.0, INF), (1, 4.0, -INF)];
    let kept = [&[(0, 0.0, 3.0), (0, 9.0, 1.0), (1, 0.1, 0.2), (1, 0.5, 0.7)], &essential[..]].concat();
    let cut = [(0, 0.0, 2.0), (0, 50.0, 51.0), (0, 6.0, 6.0), (0, 4.0, 7.0), (1, 0.3, 0.31)];
    assert_eq!(capped(&[&cut[..], &kept].concat(), 2), mapped(kept));
}

/// Whole numbers, as from an image, have many equal lifetimes.
#[test]
fn a_cap_depends_on_neither_order_nor_units_when_lifetimes_tie() {
    for seed in 0..200 {
        let mut rng = rng(seed);
        let mut point = |_| {
            let [channel, birth, lifetime] = [2, 200, 6].map(|end| rng.random_range(0..end));
            (channel, f64::from(birth), f64::from(birth + lifetime))
        };
        let mut points: Vec<_> = (0..150).map(&mut point).collect();
        let most = 1 + seed as usize % 80;
        let wanted = capped(&points, most);
        points.shuffle(&mut rng);
        assert_eq!(capped(&points, most), wanted);
        for (scale, shift) in [(1e-6, 0.0), (1e6, 0.0), (0.1, 1e6), (1.0 / 255.0, -0.5)] {
            let moved: Vec<_> =
                points.iter().map(|&(c, b, d)| (c, b * scale + shift, d * scale + shift)).collect();
            assert_close(&capped(&moved, most), &wanted);
        }
    }
}

#[test]
fn data_without_usable_points_is_refused() {
    assert_refused(
        Channels::of(&Diagrams::single([]).unwrap(), EssentialPoints::Keep),
        "every diagram is empty",
    );
    let essential = Diagrams::single([(0, 0.0, INF)]).unwrap();
    assert_refused(Channels::of(&essential, EssentialPoints::Drop), "every point has an infinite death");
}
