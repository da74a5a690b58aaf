//! Seeded round trips, and damaged files.

use std::fs;

use ppe::Diagrams;
use ppe::diagram::Reader;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::*;

const AWKWARD: [&str; 27] = [
    "ring",
    "Ring",
    "e\u{301}",
    "",
    " ",
    "a ",
    "007",
    "7",
    "1.0",
    "-1",
    "=1+1",
    "'=x",
    "=x'",
    "'a'",
    "'",
    "@a",
    "-a",
    "#b",
    "NA",
    "a,b",
    "a;b",
    "\"",
    "x\r\ny",
    "é猫",
    "birth",
    "---",
    "1.000000000000000000e+00",
];

fn random_set(rng: &mut Pcg64) -> Diagrams {
    let number = |rng: &mut Pcg64| *[0.0, -0.5, 1e-300, 1e300, 3.0, rng.random()].choose(rng).unwrap();
    let mut set = Diagrams::new();
    let count = rng.random_range(1..8);
    for _ in 0..count {
        let point = |rng: &mut Pcg64| {
            (rng.random_range(0..3), number(rng), *[INF, -INF, number(rng), number(rng)].choose(rng).unwrap())
        };
        set.push((0..rng.random_range(0..4)).map(|_| point(rng)).collect::<Vec<_>>()).unwrap();
    }
    let words = |rng: &mut Pcg64, count| AWKWARD.choose_multiple(rng, count).copied().collect::<Vec<_>>();
    set = set.with_ids(words(rng, count)).unwrap();
    type Attach = fn(Diagrams, Vec<&'static str>) -> ppe::Result<Diagrams>;
    let extras: [(Attach, usize); 5] = [
        (Diagrams::with_labels, count),
        (Diagrams::with_groups, count),
        (Diagrams::with_splits, count),
        (Diagrams::with_channel_names, 4),
        (|set, words| Ok(set.with_origin(words[0])), 1),
    ];
    extras.into_iter().fold(
        set,
        |set, (attach, count)| if rng.random() { attach(set, words(rng, count)).unwrap() } else { set },
    )
}

#[test]
fn both_written_formats_read_back_as_the_same_set() {
    let folder = tempfile::tempdir().unwrap();
    let (csv, npz) = (folder.path().join("set.csv"), folder.path().join("set.npz"));
    for seed in 0..400 {
        let set = random_set(&mut Pcg64::seed_from_u64(seed));
        set.save_csv(&csv).unwrap();
        set.save(&npz).unwrap();
        let text = fs::read_to_string(&csv).unwrap();
        for path in [&csv, &npz] {
            let reading = Reader::new().read(&[path]).unwrap_or_else(|error| panic!("{error}\n{text}"));
            assert_eq!(reading.diagrams, set, "{text}");
        }
    }
}

#[test]
fn the_long_csv_has_a_fixed_form_and_holds_no_formula() {
    let text = "id,label,channel,channel_name,birth,death,origin\n'=1+1,-1,0,up,0.5,inf,by hand\n'=1+1,-1,1,'@down,,,\n\"a,b\",'+x,,,,,\n";
    let set = Diagrams::from_diagrams([vec![(0, 0.5, INF)], vec![]]).unwrap().with_origin("by hand");
    let set = set
        .with_ids(["=1+1", "a,b"])
        .unwrap()
        .with_labels(["-1", "+x"])
        .unwrap()
        .with_channel_names(["up", "@down"])
        .unwrap();
    let folder = tempfile::tempdir().unwrap();
    set.save_csv(folder.path().join("set.csv")).unwrap();
    assert_eq!(fs::read_to_string(folder.path().join("set.csv")).unwrap(), text);
    assert_eq!(read(text).unwrap().diagrams, set);
}

#[test]
fn cut_and_corrupted_files_never_panic() {
    let mut paths: Vec<_> = fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let (mut rng, folder) = (Pcg64::seed_from_u64(0), folder(&[("good", "id,birth,death\n007,0,1\n")]));
    let (path, mut refused) = (folder.path().join("damaged"), 0);
    for bytes in paths.iter().map(|path| fs::read(path).unwrap()) {
        for round in 0..60 {
            let mut copy = bytes.clone();
            for _ in 0..round % 4 {
                let noise = rng.random();
                copy[rng.random_range(0..bytes.len())] =
                    *[noise, *b"[]{},;\"\n 0#-e".choose(&mut rng).unwrap()].choose(&mut rng).unwrap();
            }
            if round % 4 == 0 {
                copy.truncate(rng.random_range(0..bytes.len()));
            }
            fs::write(&path, copy).unwrap();
            let as_labels = Reader::new().labels(&path).read(&[folder.path().join("good")]);
            for error in [Reader::new().read(&[&path]), as_labels].into_iter().filter_map(Result::err) {
                assert!(error.to_string().contains("damaged"), "the file is not named in {error}");
                refused += 1;
            }
        }
    }
    assert!(refused > 30 * paths.len());
}
