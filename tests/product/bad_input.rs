//! Each fault gets one clear message and a non-zero exit, and leaves every file as it was.

use std::fs::{self, File};

use ppe::Diagrams;

use crate::program::Folder;
use crate::support::{toy, toy_points};

/// Every command that reads a data file, on `DATA`. Each would overwrite an earlier output.
const READERS: [&str; 4] = [
    "train DATA -o model.safetensors",
    "cv DATA",
    "predict model.safetensors DATA -o tiny.toml",
    "encode model.safetensors DATA -o tiny.toml",
];

#[test]
fn a_missing_cut_short_or_foreign_data_file() {
    let folder = Folder::new();
    folder.write("cut.npz", &folder.read("toy.npz")[..1000]);
    folder.write("foreign.npz", "birth,death\n0,1\n");
    for name in ["missing.npz", "cut.npz", "foreign.npz"] {
        READERS.iter().for_each(|command| folder.refuses(&command.replace("DATA", name), name));
    }
}

#[test]
fn nan_in_the_data() {
    let (folder, mut archive) = (Folder::new(), zip::ZipWriter::new(std::io::Cursor::new(Vec::new())));
    let mut original = zip::ZipArchive::new(File::open(folder.path("toy.npz")).unwrap()).unwrap();
    for index in 0..original.len() {
        let (mut member, mut bytes) = (original.by_index(index).unwrap(), Vec::new());
        std::io::copy(&mut member, &mut bytes).unwrap();
        let name = member.name().unwrap().into_owned();
        if name == "points.npy" {
            *bytes.last_chunk_mut().unwrap() = f64::NAN.to_le_bytes();
        }
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::copy(&mut &bytes[..], &mut archive).unwrap();
    }
    folder.write("nan.npz", archive.finish().unwrap().into_inner());
    let words = "nan.npz: diagram 23, point 5 (counting from 0): the death is NaN";
    READERS.iter().for_each(|command| folder.refuses(&command.replace("DATA", "nan.npz"), words));
}

#[test]
fn a_missing_cut_short_or_foreign_model() {
    let folder = Folder::new();
    folder.write("cut.safetensors", &folder.read("model.safetensors")[..20_000]);
    for (model, words) in [
        ("missing.safetensors", "cannot read missing.safetensors"),
        ("cut.safetensors", "cut.safetensors: the model is cut short"),
        ("toy.npz", "toy.npz: not a ppe model"),
        (".", "cannot read ."),
    ] {
        folder.refuses(&format!("predict {model} toy.npz -o out.csv"), words);
        folder.refuses(&format!("encode {model} toy.npz -o out.npy"), words);
    }
}

#[test]
fn data_with_nothing_to_learn() {
    let folder = Folder::new();
    for (data, words) in [
        (toy(12, 2).with_labels(["same"; 12]).unwrap(), "every diagram has the class \"same\""),
        (Diagrams::from_diagrams(toy_points(12, 2)).unwrap(), "has no labels"),
        (Diagrams::new(), "has no diagrams"),
        (Diagrams::from_diagrams([[]; 12]).unwrap().with_labels(0..12).unwrap(), "every diagram is empty"),
    ] {
        data.save(folder.path("bad.npz")).unwrap();
        READERS[..2].iter().for_each(|command| folder.refuses(&command.replace("DATA", "bad.npz"), words));
    }
}

#[test]
fn a_channel_that_the_model_never_saw() {
    let folder = Folder::new();
    Diagrams::single([(2, 0.0, 1.0)]).unwrap().save(folder.path("h2.npz")).unwrap();
    let words = "h2.npz: the model never saw channel \"2\"";
    READERS[2..].iter().for_each(|command| folder.refuses(&command.replace("DATA", "h2.npz"), words));
}

#[test]
fn wrong_settings() {
    let folder = Folder::new();
    folder.write("wrong.toml", "epochs = 2\nwidht = 64\n");
    for (options, words) in [
        ("--heads 3", "3 heads do not divide the width of 32"),
        ("--width 100", "the width is 100"),
        ("--layers 0", "layers is 0"),
        ("--epochs 0", "`epochs` is 0"),
        ("--rate -1", "`rate` is -1"),
        ("--config wrong.toml", "wrong.toml: line 2: unknown field `widht`"),
        ("--config missing.toml", "cannot read missing.toml"),
        ("--config toy.npz", "cannot read toy.npz"),
    ] {
        folder.refuses(&format!("train toy.npz -o model.safetensors {options}"), words);
        folder.refuses(&format!("cv toy.npz {options}"), words);
    }
}

#[test]
fn divergence_writes_no_model() {
    let (folder, options) = (Folder::new(), "--config tiny.toml --batch 4 --rate 1e30");
    folder.refuses(&format!("train toy.npz -o model.safetensors {options}"), "diverged");
    folder.refuses(&format!("cv toy.npz --folds 2 --seeds 1 {options}"), "lower the learning rate");
}

#[test]
fn too_little_memory() {
    let folder = Folder::new();
    for command in READERS {
        folder.refuses(
            &format!("{} --max-memory 10kB", command.replace("DATA", "toy.npz")),
            "raise --max-memory",
        );
    }
}

#[test]
fn an_unwritable_output_is_refused_before_the_work() {
    let folder = Folder::new();
    fs::create_dir(folder.path("folder")).unwrap();
    // A missing input would be the error if the output were not checked first.
    for command in ["demo", "train missing.npz", "predict missing toy.npz", "encode missing toy.npz"] {
        for output in ["nowhere/out", "folder", "toy.npz/out"] {
            folder.refuses(&format!("{command} -o {output}"), &format!("cannot write {output}"));
        }
    }
}

#[test]
fn an_output_that_is_an_input() {
    let folder = Folder::new();
    for command in [
        "train toy.npz -o toy.npz",
        "train toy.npz --config tiny.toml -o ./tiny.toml",
        "predict model.safetensors toy.npz -o model.safetensors",
        "encode model.safetensors toy.npz -o toy.npz",
    ] {
        folder.refuses(command, "is both input and output");
    }
}

#[test]
fn an_output_named_as_another_format() {
    let folder = Folder::new();
    for (command, ending) in [
        ("demo -o toy.npz", "safetensors"),
        ("diagrams orbit -o out.csv", "npz"),
        ("train toy.npz -o out.npz", "safetensors"),
        ("predict model.safetensors toy.npz -o out.XLSX", "csv"),
        ("encode model.safetensors toy.npz -o out.csv", "npy"),
    ] {
        folder.refuses(command, &format!("writes only .{ending} files"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk() {
    let folder = Folder::new();
    folder.refuses("predict model.safetensors toy.npz -o /dev/full", "No space left");
    let mut redirected = folder.command("predict model.safetensors toy.npz");
    folder.refuses_command(redirected.stdout(File::create("/dev/full").unwrap()), "standard output");
}
