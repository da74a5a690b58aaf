//! Vectors without labels or a model.

use std::f64::consts::TAU;

use ppe::model::{Matrix, PooledEncoder, PooledSettings, Pooling};
use ppe::{Diagrams, ErrorKind};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::support::{Point, assert_close, assert_refused, on_threads, toy, toy_points};

fn settings(change: impl FnOnce(&mut PooledSettings)) -> PooledSettings {
    let mut settings = PooledSettings::default();
    change(&mut settings);
    settings
}

fn encode(data: &Diagrams, settings: PooledSettings) -> Matrix {
    PooledEncoder::fit(data, &settings).unwrap().encode(data).unwrap()
}

#[test]
fn the_columns_are_each_channels_pooled_cosines_then_sines() {
    // Both channels span [0, 1], so the coordinate maps change nothing.
    let finite: Vec<_> =
        (0..=600).map(|step| [f64::from(step) / 600.0, f64::from(step * 7 % 601) / 600.0]).collect();
    let essential = [[0.0; 2], [0.25; 2], [1.0; 2]];
    let points = finite.iter().map(|&[birth, death]| (0, birth, death));
    let points: Vec<Point> = points.chain(essential.map(|[birth, _]| (0, birth, f64::INFINITY))).collect();
    let data = Diagrams::from_diagrams([points, Vec::new()]).unwrap();
    for pooling in [Pooling::Sum, Pooling::Mean, Pooling::Lifetime] {
        let chosen = settings(|own| (own.frequencies, own.pooling) = (21, pooling));
        let (encoder, mut wanted) = (PooledEncoder::fit(&data, &chosen).unwrap(), Vec::new());
        for (points, by_lifetime) in [(&finite[..], true), (&essential[..], false)] {
            for wave in [f64::cos, f64::sin] {
                wanted.extend(encoder.frequencies().iter().map(|frequency| {
                    let [of_birth, of_death] = frequency.map(f64::from);
                    let term = |&[birth, death]: &[f64; 2]| {
                        wave(TAU * (of_birth * birth + of_death * death))
                            * match pooling {
                                Pooling::Mean => 1.0 / points.len() as f64,
                                Pooling::Lifetime if by_lifetime => (death - birth).abs(),
                                _ => 1.0,
                            }
                    };
                    points.iter().map(term).sum::<f64>() as f32
                }));
            }
        }
        let vectors = encoder.encode(&data).unwrap();
        assert_close(vectors.row(0), &wanted, if pooling == Pooling::Mean { 1e-5 } else { 1e-3 });
        assert_eq!(vectors.row(1), [0.0; 84]);
        assert_eq!(
            [0, 22, 83].map(|at| encoder.column_names()[at].clone()),
            ["0 cos 0", "0 sin 1", "0 (essential) sin 20"]
        );
    }
}

#[test]
fn the_seed_matters_and_units_order_and_threads_do_not() {
    let first = encode(&toy(40, 3), settings(|_| ()));
    let moved = |points: Vec<Point>| {
        points.into_iter().rev().map(|(channel, b, d)| (channel, 1e6 * b - 5.0, 1e6 * d - 5.0))
    };
    let other = Diagrams::from_diagrams(toy_points(40, 3).into_iter().map(moved)).unwrap();
    assert_close(encode(&other, settings(|_| ())).values(), first.values(), 1e-4);
    assert_eq!(on_threads(3, || encode(&toy(40, 3), settings(|_| ()))), first);
    assert_ne!(encode(&toy(40, 3), settings(|own| own.seed = 1)), first);
}

/// How many rows have the nearest vector in their own of the three classes.
fn right_neighbours(vectors: &Matrix) -> usize {
    let distance = |a: usize, b: usize| {
        vectors.row(a).iter().zip(vectors.row(b)).map(|(a, b)| (a - b).powi(2)).sum::<f32>()
    };
    let nearest = |row| {
        (0..vectors.rows())
            .filter(|&other| other != row)
            .min_by(|&a, &b| distance(row, a).total_cmp(&distance(row, b)))
    };
    (0..vectors.rows()).filter(|&row| nearest(row).unwrap() % 3 == row % 3).count()
}

#[test]
fn the_nearest_vector_is_of_the_same_class() {
    assert_eq!(right_neighbours(&encode(&toy(45, 3), settings(|own| own.pooling = Pooling::Mean))), 45);
}

#[test]
fn unsuitable_input_is_refused_or_warned_of() {
    let fit = |data: &Diagrams, count| PooledEncoder::fit(data, &settings(|own| own.frequencies = count));
    assert_refused(fit(&toy(6, 3), 0), ErrorKind::Input, "cannot pool 0 frequencies");
    assert_refused(fit(&toy(6, 3), usize::MAX), ErrorKind::Input, "over 3 channels");
    assert_refused(fit(&Diagrams::single([]).unwrap(), 8), ErrorKind::Input, "every diagram is empty");
    let encoder = fit(&toy(6, 3).with_origin("radii"), 8).unwrap();
    assert_refused(
        encoder.encode(&Diagrams::single([(2, 0.0, 1.0)]).unwrap()),
        ErrorKind::Input,
        "never saw",
    );
    assert_refused(encoder.encode(&toy(6, 3).with_origin("squares")), ErrorKind::Input, "\"squares\"");
    let far = Diagrams::single([(1, 1e300, -1e300)]).unwrap();
    assert!(encoder.warnings(&far).unwrap()[0].contains("far outside"));
    assert!(encoder.encode(&far).unwrap().values().iter().all(|value| value.is_finite()));
}

#[test]
#[cfg(feature = "cli")]
fn a_reference_makes_two_files_comparable() {
    let folder = crate::program::Folder::new();
    Diagrams::from_diagrams(toy_points(2, 3)).unwrap().save(folder.path("few.npz")).unwrap();
    let vectors = |arguments: &str| {
        let printed = folder.run(&format!("encode {arguments} -o out.npy --device cpu"));
        assert_eq!(printed.err.contains("--reference"), !arguments.contains("--reference"));
        npyz::NpyFile::new(&folder.read("out.npy")[..]).unwrap().into_vec::<f32>().unwrap()
    };
    let all = vectors("toy.npz");
    assert_eq!(all, encode(&toy(24, 3), settings(|_| ())).values());
    assert_eq!(vectors("few.npz --reference toy.npz"), all[..2 * 384]);
    assert_ne!(vectors("few.npz"), all[..2 * 384]);
    let chosen = settings(|own| {
        (own.frequencies, own.pooling, own.seed, own.max_points) = (5, Pooling::Mean, 3, Some(2))
    });
    let options = "--frequencies 5 --pooling mean --seed 3 --max-points 2";
    assert_eq!(vectors(&format!("toy.npz {options}")), encode(&toy(24, 3), chosen).values());
    folder.write("a.csv", "birth,death\n0,1\n");
    folder.write("b.csv", "birth,death\n0,2\n");
    assert_eq!(vectors("a.csv b.csv --no-model").len(), 2 * 128);

    for (arguments, words) in [
        ("model.safetensors -o x", "there is no data"),
        ("model.safetensors toy.npz --pooling mean -o x", "--no-model"),
        ("toy.npz --device cuda -o x", "on the CPU alone"),
        ("few.npz --reference toy.npz --device cpu -o toy.npz", "both input and output"),
    ] {
        folder.refuses(&format!("encode {arguments}"), words);
    }
}

#[test]
fn ranks_need_no_scaling_and_their_columns_are_named() {
    // The classes differ in one short bar, beside a channel whose size varies a thousandfold.
    let crowded = |(row, mut points): (usize, Vec<Point>)| {
        points.extend((0..1 << (row * 7 % 11)).map(|at| (0, 0.0, 0.2 + 1e-4 * f64::from(at))));
        points
    };
    let points = || toy_points(60, 3).into_iter().enumerate().map(crowded);
    let data = Diagrams::from_diagrams(points()).unwrap();
    let ranked = settings(|own| own.pooling = Pooling::Ranks);
    let (encoder, vectors) = (PooledEncoder::fit(&data, &ranked).unwrap(), encode(&data, ranked));
    assert!(right_neighbours(&vectors) >= 54 && right_neighbours(&encode(&data, settings(|_| ()))) < 40);
    let squares: f32 = vectors.values().iter().map(|value| value * value).sum();
    approx::assert_abs_diff_eq!(squares / 60.0, 1.0, epsilon = 1e-3);

    let names = encoder.column_names();
    assert_eq!(std::collections::HashSet::<_>::from_iter(&names).len(), vectors.columns());
    let mut moved = points().next().unwrap();
    moved.iter_mut().filter(|point| point.0 == 1).for_each(|point| point.2 = 0.75);
    let moved = encoder.encode(&Diagrams::single(moved).unwrap()).unwrap();
    let changed = Vec::from_iter((0..names.len()).filter(|&at| moved.row(0)[at] != vectors.row(0)[at]));
    assert!(changed.len() > 100 && changed.iter().all(|&at| names[at].starts_with("1 ")), "{names:?}");

    assert_eq!(on_threads(3, || encode(&data, ranked)), vectors);
    let larger =
        points().map(|own| own.into_iter().rev().map(|(channel, b, d)| (channel, 1024.0 * b, 1024.0 * d)));
    assert_eq!(encode(&Diagrams::from_diagrams(larger).unwrap(), ranked), vectors);
    assert_refused(PooledEncoder::fit(&toy(1, 1), &ranked), ErrorKind::Input, "diagrams that differ");
    let with_frequencies = settings(|own| (own.pooling, own.frequencies) = (Pooling::Ranks, 8));
    assert_refused(PooledEncoder::fit(&data, &with_frequencies), ErrorKind::Input, "not 8");
}

#[test]
fn a_rank_goes_on_growing_beyond_the_reference() {
    let crowd = |count: u32| Vec::from_iter((0..count).map(|at| (0, 0.0, 1.0 + f64::from(at % 7))));
    let reference = Diagrams::from_diagrams((10..20).map(crowd)).unwrap();
    let encoder = PooledEncoder::fit(&reference, &settings(|own| own.pooling = Pooling::Ranks)).unwrap();
    let size = encoder.column_names().iter().position(|name| name == "0 statistic 0").unwrap();
    let vectors = encoder.encode(&Diagrams::from_diagrams([10, 19, 28, 919].map(crowd)).unwrap()).unwrap();
    let [least, most, far, wild] = [0, 1, 2, 3].map(|row| vectors.row(row)[size]);
    // Ten ranks span 0.9 of their scale, and the last two sizes lie 1 and 100 ranges beyond.
    let beyond = [far, wild].map(|own| 0.9 * (own - most) / (most - least));
    approx::assert_abs_diff_eq!(
        &beyond[..],
        &[10_f32.asinh() / 2.0, 1000_f32.asinh() / 2.0][..],
        epsilon = 1e-3
    );
}

#[test]
fn ranks_favour_no_channel_for_its_place_or_its_rows() {
    let ranked = settings(|own| own.pooling = Pooling::Ranks);
    let columns = |data: Vec<Vec<Point>>, start: &str| {
        let names =
            PooledEncoder::fit(&Diagrams::from_diagrams(data).unwrap(), &ranked).unwrap().column_names();
        names.iter().filter(|name| name.starts_with(start)).count()
    };
    let mut random = Pcg64Mcg::seed_from_u64(1);
    let mut point = |at: u16| (at / 10, random.random::<f64>(), 1.0 + random.random::<f64>());
    let alike = Vec::from_iter((0..60).map(|_| Vec::from_iter((0..240).map(&mut point))));
    assert!(
        ["0 statistic", "23 statistic"]
            .map(|start| columns(alike.clone(), start))
            .iter()
            .all(|own| (30..56).contains(own))
    );
    let with = |has: fn(u16) -> bool| {
        let diagram =
            |row| (0..=u16::from(has(row))).map(|channel| (channel, 0.0, 1.0 + f64::from(row))).collect();
        columns((0..2048).map(diagram).collect(), "1 ")
    };
    assert!(
        with(|row| row % 2 == 1) > 20
            && [with(|row| row == 7), with(|row| row == 2000)].iter().all(|&own| own > 0)
    );
}
