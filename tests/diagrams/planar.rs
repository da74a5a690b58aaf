use std::fs;

use ppe::Diagrams;
use ppe::diagram::{Orbits, alpha_persistence};
use rand::Rng;

use crate::support::{assert_matches_fixture, assert_refused, assert_same_points, fixture, points_of, rng};

#[test]
fn awkward_clouds_equal_gudhi() {
    let clouds: Vec<(String, Vec<[f64; 2]>)> =
        serde_json::from_slice(&fs::read(fixture("clouds.json")).unwrap()).unwrap();
    let reference = Diagrams::load(fixture("clouds.npz")).unwrap();
    assert_eq!(clouds.len(), reference.len());
    for (row, (name, cloud)) in clouds.iter().enumerate() {
        assert_same_points(name, &alpha_persistence(cloud).unwrap(), &points_of(&reference, row), 1e-9);
    }
}

#[test]
fn orbits_equal_those_of_numpy_and_gudhi() {
    assert_matches_fixture(
        &Orbits::new(2, 60, (1 << 40) + 7).unwrap().diagrams(|| ()).unwrap(),
        "orbits.npz",
    );
}

#[test]
fn noise_equals_that_of_numpy_and_is_recorded() {
    let with_noise = |share| Orbits::new(2, 60, (1 << 40) + 7).unwrap().with_noise(share);
    let [clean, noisy] = [0.0, 0.25].map(|share| with_noise(share).unwrap().diagrams(|| ()).unwrap());
    assert_matches_fixture(&noisy, "orbits_noisy.npz");
    assert_eq!(noisy.origin().unwrap(), format!("{}, with noise 0.25", clean.origin().unwrap()));
    for row in 0..clean.len() {
        let (clean, noisy) = (points_of(&clean, row), points_of(&noisy, row));
        let replaced = noisy.iter().filter(|point| !clean.contains(point)).count();
        assert!(clean.len() == noisy.len() && (4 * replaced).abs_diff(clean.len()) <= 2);
    }
    for share in [-0.1, 1.5, f64::NAN] {
        assert_refused(with_noise(share), "from 0 to 1");
    }
}

#[test]
fn a_square_has_one_hole() {
    let square = alpha_persistence(&[[0.0, 0.0], [2.0, 0.0], [2.0, 2.0], [0.0, 2.0]]).unwrap();
    assert_eq!(square, [(0, 0.0, 1.0), (0, 0.0, 1.0), (0, 0.0, 1.0), (1, 1.0, 2.0_f64.sqrt())]);
    assert_eq!(alpha_persistence(&[]).unwrap(), []);
}

/// Persistence is stable, and lattice points are full of repeats, lines and common circles.
#[test]
fn shaking_a_lattice_by_a_rounding_error_changes_nothing() {
    for seed in 0..2000 {
        let mut rng = rng(seed);
        let (side, count) = ([6, 1 + seed as u32 % 6], rng.random_range(1..60));
        let cloud: Vec<_> =
            (0..count).map(|_| side.map(|side| f64::from(rng.random_range(0..side)))).collect();
        let shake = [1e-30, 3e-16, 1e-15, 1e-13][seed as usize / 6 % 4];
        let shaken: Vec<_> =
            cloud.iter().map(|point| point.map(|x| x + shake * rng.random_range(-1.0..1.0))).collect();
        let [still, shaken] = [cloud, shaken].map(|cloud| alpha_persistence(&cloud).unwrap());
        assert_same_points(&format!("seed {seed}"), &shaken, &still, 1e-9);
    }
}

#[test]
fn impossible_requests_are_refused() {
    assert_refused(alpha_persistence(&[[0.0, 0.0], [1.0, f64::NAN]]), "point 1");
    assert_refused(alpha_persistence(&[[1e300, 0.0]]), "point 0");
    for (per_class, points) in [(0, 100), (1, 1), (1, 1_000_001), (usize::MAX, 2)] {
        assert_refused(Orbits::new(per_class, points, 0), "cannot make");
    }
}
