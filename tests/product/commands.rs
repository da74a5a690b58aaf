//! The program, used as intended.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::process::Stdio;

use ppe::ops::Precision;
use ppe::{Config, Device, DeviceChoice, Diagrams, ErrorKind, Model};

use crate::program::{Folder, fast_device_name};
use crate::support::{assert_close, assert_refused, device, fit, toy, toy_points};

#[test]
fn the_demo_scores_at_least_60_percent_and_its_advice_works() {
    let (folder, device) = (Folder::new(), fast_device_name());
    let printed = folder.run(&format!("demo --device {device}"));
    let accuracy = printed.out.strip_prefix("test accuracy: ").and_then(|rest| rest.split_once('%'));
    assert!(accuracy.unwrap().0.parse::<f64>().unwrap() >= 60.0, "{}", printed.out);

    let advice: Vec<_> = printed.out.lines().filter_map(|line| line.strip_prefix("  ppe ")).collect();
    folder.run(advice[0]);
    assert_eq!(folder.run(&format!("{} --device {device}", advice[1])).out.lines().count(), 21);
}

#[test]
fn train_predict_and_encode_agree_with_the_library() {
    let folder = Folder::new();
    let trained =
        folder.run("train toy.npz -o new.safetensors --config tiny.toml --epochs 3 --seed 4 --json").json();
    assert_eq!((&trained["settings"]["width"], &trained["settings"]["epochs"]), (&32.into(), &3.into()));
    assert_eq!(trained["runs"][0]["history"].as_array().unwrap().len(), 3);
    let (model, data) = (fit(&device(), &toy(24, 3), "epochs = 3\nseed = 4"), toy(24, 3));
    assert!(folder.read("new.safetensors") == model.to_bytes().unwrap());

    let summary = folder.run("predict new.safetensors toy.npz -o out.csv --json").json();
    let (predictions, table) =
        (model.predict(&data).unwrap(), String::from_utf8(folder.read("out.csv")).unwrap());
    assert_eq!(summary["accuracy"].as_f64(), predictions.accuracy(&data));
    let lines: Vec<Vec<_>> = table.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!((lines.len(), &lines[0][..]), (25, &["id", "prediction", "p_0", "p_1", "p_2"][..]));
    for (row, cells) in lines[1..].iter().enumerate() {
        assert_eq!(cells[..2], [&row.to_string(), predictions.class(row)]);
        let probabilities: Vec<f32> = cells[2..].iter().map(|cell| cell.parse().unwrap()).collect();
        assert_close(&probabilities, predictions.probabilities().row(row), 0.0);
    }
    assert_eq!(folder.run("predict new.safetensors toy.npz").out, table);

    assert_eq!(
        folder.run("encode new.safetensors toy.npz -o out.npy").out,
        "out.npy: 24 rows of 32 values\n"
    );
    let matrix = npyz::NpyFile::new(File::open(folder.path("out.npy")).unwrap()).unwrap();
    assert_eq!(matrix.shape(), [24, 32]);
    assert_close(&matrix.into_vec::<f32>().unwrap(), model.encode(&data).unwrap().values(), 0.0);
}

#[test]
fn options_replace_the_file_and_the_file_replaces_the_recipe() {
    let folder = Folder::new();
    folder.write("own.toml", "width = 256\nepochs = 9\ndropout = 0.25");
    let options =
        "--recipe paper --width 64 --heads 8 --layers 1 --batch 7 --epochs 1 --rate 0.02 --members 2";
    let summary =
        folder.run(&format!("train toy.npz -o new --config own.toml {options} --json --device cpu")).json();
    let keys = ["coordinates", "dropout", "width", "heads", "layers", "batch", "epochs", "rate", "members"];
    let values = keys.map(|key| summary["settings"][key].to_string());
    assert_eq!(values, ["\"raw\"", "0.25", "64", "8", "1", "7", "1", "0.02", "2"]);
    assert_eq!(Model::load(folder.path("new"), ppe::Device::cpu()).unwrap().encoding_width(), 128);
}

#[test]
fn cv_prints_the_same_scores_under_a_memory_limit() {
    let (folder, cv) = (Folder::new(), "cv toy.npz --config tiny.toml --epochs 2 --folds 2 --seeds 2");
    let free = folder.run(&format!("{cv} --json")).json();
    assert_eq!((free["metric"].as_str(), free["folds"].as_array().unwrap().len()), (Some("accuracy"), 2));
    assert!(["mean", "std"].iter().all(|&key| (0.0..=1.0).contains(&free[key].as_f64().unwrap())));
    assert!(free["seconds"].as_f64().unwrap() > 0.0);

    let limit = free["peak_memory"].as_u64().unwrap() * 3 / 4000;
    let limited = folder.run(&format!("{cv} --json --max-memory {limit}kB")).json();
    assert!(limited["folds"] == free["folds"] && limited["peak_memory"].as_u64().unwrap() <= 1000 * limit);
    let wanted = format!("test accuracy: {:.1}%", 100.0 * free["mean"].as_f64().unwrap());
    assert!(folder.run(cv).out.contains(&wanted));
}

#[test]
fn cv_finishes_on_20_classes_of_10() {
    let (folder, device) = (Folder::new(), fast_device_name());
    toy(200, 20).save(folder.path("many.npz")).unwrap();
    let printed =
        folder.run(&format!("cv many.npz --config tiny.toml --epochs 20 --seeds 1 --json --device {device}"));
    assert!(
        printed.json()["mean"].as_f64().unwrap() > 0.3 && !printed.err.contains("warning"),
        "{}",
        printed.out
    );
}

#[test]
fn cv_warns_of_a_class_and_a_channel_that_only_a_test_fold_has() {
    let (folder, device, mut points) = (Folder::new(), fast_device_name(), toy_points(21, 2));
    points[3].push((7, 0.0, 1.0));
    let labels = (0..21).map(|row| if row == 20 { "rare" } else { ["a", "b"][row % 2] });
    Diagrams::from_diagrams(points)
        .unwrap()
        .with_labels(labels)
        .unwrap()
        .save(folder.path("rare.npz"))
        .unwrap();
    let printed =
        folder.run(&format!("cv rare.npz --config tiny.toml --epochs 1 --folds 3 --json --device {device}"));
    for words in ["class \"rare\" is only in the test rows", "channel \"7\" is only in the test rows"] {
        assert_eq!(printed.err.matches(words).count(), 1, "{}", printed.err);
    }
    assert_eq!(printed.json()["warnings"].as_array().unwrap().len(), 2);
}

#[test]
fn ids_and_class_names_stay_text_in_a_spreadsheet() {
    let folder = Folder::new();
    let ids = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=A1", " =A1", "a,\"b\"\nc", "x;=A1", "-1.5", "plain"];
    let data = toy(10, 2).with_ids(ids).unwrap().with_labels(["-1", "=x,y"].repeat(5)).unwrap();
    data.save(folder.path("odd.npz")).unwrap();
    folder.run("train odd.npz -o odd --config tiny.toml --epochs 30 --batch 4 --validation 0 --device cpu");
    let table = folder.run("predict odd odd.npz --device cpu").out;
    assert!(table.starts_with("id,prediction,p_-1,\"p_=x,y\"\n"), "{table}");
    let cells = [
        "'=1+1",
        "'+A1",
        "'-A1",
        "'@SUM(A1)",
        "\"'\t=A1\"",
        "' =A1",
        "\"a,\"\"b\"\"\nc\"",
        "\"x;=A1\"",
        "-1.5",
        "plain",
    ];
    for (id, class) in cells.into_iter().zip(["-1", "\"'=x,y\""].repeat(5)) {
        assert!(table.contains(&format!("\n{id},{class},")), "{id} in {table}");
    }
}

#[test]
fn auto_says_which_device_it_took() {
    let printed = Folder::new().run("predict model.safetensors toy.npz -o out.csv --json --device auto");
    assert!(printed.err.starts_with(&format!("device: {}", printed.json()["device"].as_str().unwrap())));
}

#[test]
fn a_reader_that_has_left_is_no_failure() {
    let closed = || io::pipe().unwrap().1;
    let folder = Folder::new();
    for (arguments, code) in [
        ("predict model.safetensors toy.npz --device auto", 0),
        ("cv toy.npz --config tiny.toml --epochs 1 --folds 2 --device cpu", 0),
        ("diagrams orbit --per-class 1 --points 9 -o orbits.npz", 0),
        ("predict missing toy.npz", 1),
    ] {
        let status = folder.command(arguments).stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(status.code(), Some(code), "{arguments}");
    }
}

#[test]
fn hours_of_work_are_announced_with_the_options_that_shorten_them() {
    let folder = Folder::new();
    let mut command = folder.command("cv toy.npz --config tiny.toml --epochs 1000000 --device cpu");
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let lines: Vec<_> =
        BufReader::new(child.stderr.take().unwrap()).lines().take(2).map(Result::unwrap).collect();
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(lines[0].starts_with("this will take ") && lines[1].contains("lower --seeds"), "{lines:?}");
}

#[test]
fn the_help_gives_the_recipes_own_values() {
    let help = Folder::new().run("train --help").out.split_whitespace().collect::<Vec<_>>().join(" ");
    let [ours, papers] = [Config::default(), Config::paper()]
        .map(|config| serde_json::json!(config.settings(&toy(12, 2)).unwrap()));
    for key in ["rate", "width", "heads", "layers", "members", "validation"] {
        let [ours, papers] = [&ours, &papers].map(|settings| settings[key].as_f64().unwrap());
        assert!(help.contains(&format!("[default: {ours}; the paper's: {papers}]")), "{key}: {help}");
    }
}

#[test]
fn an_epoch_that_all_members_keep_is_said_once() {
    let printed = Folder::new()
        .run(&format!("train toy.npz -o m.safetensors --epochs 2 --device {}", fast_device_name()));
    assert!(printed.out.lines().next().unwrap().ends_with("; kept epoch 2 of 2"), "{}", printed.out);
}

#[test]
fn the_precision_is_the_cpus_choice() {
    let folder = Folder::new();
    folder.run("train toy.npz -o new.safetensors --config tiny.toml --epochs 1 --device cpu");
    let has_bf16 = Device::cpu().with_precision(Precision::Half).precision() == Precision::Half;
    for command in
        ["predict new.safetensors toy.npz -o out.csv", "bench toy.npz --case model:32x2x1:1 --seconds 0"]
    {
        let printed = folder.run(&format!("{command} --json --device cpu --precision bf16"));
        assert_eq!(printed.json()["device"].as_str().unwrap().contains("bf16"), has_bf16);
        assert_eq!(printed.err.contains("no bf16 products"), !has_bf16, "{}", printed.err);
    }
    let encode = "encode new.safetensors toy.npz -o out.npy --json";
    let device = folder.run(&format!("{encode} --device auto --precision f32")).json()["device"].to_string();
    assert!(device.contains("cpu") && !device.contains("bf16"), "{device}");
    for (choice, name, words) in
        [(DeviceChoice::Cuda(0), "f32", "a GPU's products"), (DeviceChoice::Cpu, "f16", "f32 or bf16")]
    {
        let opened = name.parse().and_then(|precision| choice.open_for_inference(Some(precision)));
        assert_refused(opened, ErrorKind::Input, words);
    }
}
