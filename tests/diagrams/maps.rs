//! The fitted power, and the blend with ranks.

use ppe::Diagrams;
use ppe::diagram::{Channels, Coordinates, EssentialPoints, Preparation};
use rand::Rng;
use rand::seq::SliceRandom;
use serde_json::json;

use crate::support::{Point, assert_refused, rng};

const FITTED: [Coordinates; 2] = [Coordinates::Power, Coordinates::Blend];

/// Like the radii of an alpha complex: H0 born at zero, and loops with a long tail.
fn radii(diagrams: usize, count: usize) -> Vec<Vec<Point>> {
    let mut rng = rng(4);
    let mut pair = || {
        let [a, b, c] = rng.random::<[f64; 3]>();
        [(0, 0.0, a), (1, 0.5 + b, 0.5 + b - c.ln())]
    };
    (0..diagrams)
        .map(|_| (0..count).flat_map(|_| pair()).chain([(0, 0.0, f64::INFINITY)]).collect())
        .collect()
}

fn changed(diagrams: &[Vec<Point>], change: impl Fn(f64) -> f64) -> Vec<Vec<Point>> {
    let point = |&(channel, birth, death): &Point| (channel, change(birth), change(death));
    diagrams.iter().map(|points| points.iter().map(point).collect()).collect()
}

fn fit(coordinates: Coordinates, diagrams: &[Vec<Point>]) -> (Channels, Preparation) {
    let data = Diagrams::from_diagrams(diagrams.to_vec()).unwrap();
    let (channels, rows) =
        (Channels::of(&data, EssentialPoints::Keep).unwrap(), Vec::from_iter(0..data.len()));
    let preparation = Preparation::fit(coordinates, &channels, &data, &rows).unwrap();
    (channels, preparation)
}

/// The coordinates of `points`, under the map of `diagrams`.
fn mapped(coordinates: Coordinates, diagrams: &[Vec<Point>], points: &[Point]) -> Vec<f32> {
    let ((channels, preparation), mut mapped) = (fit(coordinates, diagrams), Vec::new());
    let data = Diagrams::single(points.to_vec()).unwrap();
    preparation.apply(&channels, &data).unwrap().append(0, &mut mapped, &mut Vec::new());
    mapped.into_flattened()
}

fn largest_change(coordinates: Coordinates, a: &[Vec<Point>], change: impl Fn(f64) -> f64) -> f32 {
    let [a, b] = [a, &changed(a, change)].map(|diagrams| mapped(coordinates, diagrams, &diagrams[0]));
    assert!(a.iter().chain(&b).all(|value| value.is_finite()));
    a.iter().zip(&b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

#[test]
fn squares_units_and_origin_change_no_coordinate() {
    let changes: [fn(f64) -> f64; 4] = [|x| x * x, |x| 1e-9 * x * x, |x| 1e100 * x, |x| x - 1e3];
    // The larger set is sampled.
    for diagrams in [radii(3, 50), radii(200, 400)] {
        for (coordinates, change) in FITTED.into_iter().flat_map(|own| changes.map(|change| (own, change))) {
            assert!(largest_change(coordinates, &diagrams, change) < 1e-5, "{coordinates:?}");
        }
        assert!(largest_change(Coordinates::Robust, &diagrams, changes[0]) > 0.1);
    }
}

#[test]
fn the_order_of_the_points_does_not_change_a_sampled_map() {
    let (diagrams, mut rng) = (radii(200, 400), rng(1));
    let mut shuffled = diagrams.clone();
    shuffled.iter_mut().for_each(|points| points.shuffle(&mut rng));
    assert_eq!(fit(Coordinates::Blend, &diagrams), fit(Coordinates::Blend, &shuffled));
}

#[test]
fn the_maps_rise_everywhere_and_a_wild_value_flattens_nothing() {
    let mut diagrams = radii(3, 50);
    diagrams[1].push((1, 1e200, 1e300));
    let probes: Vec<Point> = (-20..60).map(f64::from).map(|x| (1, x / 5.0, x / 5.0 + 0.1)).collect();
    for coordinates in FITTED {
        assert!(mapped(coordinates, &diagrams, &probes).is_sorted_by(|a, b| a < b));
        let ends = mapped(coordinates, &diagrams, &[(1, 0.6, 4.0), (1, -f64::MAX, f64::MAX)]);
        assert!(ends[1] - ends[0] > 0.4 && ends[2..] == [-1e3, 1e3], "{ends:?}");
    }
}

#[test]
fn the_blend_spreads_crowded_values() {
    let mut points: Vec<Point> = (0..90).map(f64::from).map(|x| (0, 5.0 + x / 1e3, 5.1 + x / 1e3)).collect();
    points.extend((0..10).map(f64::from).map(|x| (0, x, x + 1.0)));
    let [power, blend] = FITTED.map(|own| mapped(own, &[points.clone()], &[(0, 5.0, 5.2)]));
    assert!(power[1] - power[0] < 0.03 && blend[1] - blend[0] > 0.35, "{power:?} {blend:?}");
}

#[test]
fn a_damaged_map_is_refused() {
    let diagrams = radii(2, 20);
    let (channels, preparation) = fit(Coordinates::Blend, &diagrams);
    let data = Diagrams::from_diagrams(diagrams).unwrap();
    for (place, value) in [
        ("power/exponent", json!(-1.0)),
        ("power/unit", json!(0.0)),
        ("quantiles", json!([0.0])),
        ("quantiles", json!([0.2, 1.0])),
        ("quantiles", json!([0.0, 0.5, 0.5, 1.0])),
    ] {
        let mut stored = json!(preparation);
        *stored.pointer_mut(&format!("/maps/0/{place}")).unwrap() = value;
        let damaged: Preparation = serde_json::from_value(stored).unwrap();
        assert_refused(damaged.apply(&channels, &data), "damaged");
    }
}
