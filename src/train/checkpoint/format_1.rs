//! The keys of format 1, by which the finished runs of 0.1.0's folders are found.
//!
//! They hash the Debug text that the settings had then. It is spelled out here from their JSON, so
//! that today's types may change. A setting that 0.1.0 did not have gives a key that it never wrote.

use std::hash::Hash;

use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::Xxh3;

use super::identity::{Job, Key, KeyBasis, Label, PROGRAM};
use crate::config::Settings;
use crate::train::Run;

const SETTINGS: &str = "task metric class_weights covariates architecture coordinates essential_points \
    max_points frequency_scale frequency_octaves frequency_rate dropout rate decay clip smoothing batch \
    epochs warmup patience ties validation members member_ratio member_dropout";
const ARCHITECTURE: &str =
    "encoder body width heads layers feed_forward frequencies channel_embedding summary rival";
const XPERT: &str = "grid patch feed_forward_ratio orbit attention_dropout drop_path head_dropout";
const PERSFORMER: &str = "pooling second_skip head_dropout";

/// The label of `job` in format 1.
pub(super) fn label(basis: &KeyBasis, job: Job) -> Label {
    let runs: Vec<_> = job.runs.iter().map(|run| hash_run((0, "", "", "", ""), run).0).collect();
    let purpose = Vec::from_iter(job.purpose.iter().map(|word| variant(word))).join(" ");
    Label {
        format_version: 1,
        program: PROGRAM.clone(),
        device: basis.device.clone(),
        data: hash(Some(basis.data)).to_string(),
        runs: hash((runs, purpose)).to_string(),
    }
}

/// The key that `program` would have given `run`.
pub(super) fn key(program: &str, basis: &KeyBasis, run: &Run) -> Key {
    hash_run((1, program, &basis.device, &hash(Some(basis.data)).to_string(), ""), run)
}

fn hash_run(label: (u64, &str, &str, &str, &str), run: &Run) -> Key {
    let split = hash((run.split.train(), run.split.validation(), run.split.test()));
    let text = debug_text(&run.settings) + if run.start.is_some() { "start" } else { "" };
    hash((label, text, split.0, run.seed, run.keep_weights))
}

fn hash(value: impl Hash) -> Key {
    let mut hash = Xxh3::new();
    value.hash(&mut hash);
    Key(hash.digest128())
}

fn debug_text(settings: &Settings) -> String {
    let mut values = json!(settings).as_object().cloned().unwrap_or_default();
    let text = struct_text("Settings", SETTINGS, &mut values);
    let newer = values.into_iter().filter(|(_, value)| !value.is_null() && value != false);
    newer.fold(text, |text, (key, _)| text + &key)
}

/// Takes its `fields` out of `values`.
fn struct_text(name: &str, fields: &str, values: &mut Map<String, Value>) -> String {
    let fields: Vec<_> = fields.split(' ').map(|key| format!("{key}: {}", field_text(key, values))).collect();
    format!("{name} {{ {} }}", fields.join(", "))
}

fn field_text(key: &str, values: &mut Map<String, Value>) -> String {
    match (key, values.remove(key).unwrap_or_default()) {
        ("architecture", _) => struct_text("Architecture", ARCHITECTURE, values),
        ("rival", Value::Object(own)) => {
            values.extend(own);
            let name = field_text("method", values);
            let fields = if name == "Xpert" { XPERT } else { PERSFORMER };
            format!("Some({name}({}))", struct_text(&name, fields, values))
        }
        // JSON leaves these values out.
        ("encoder", Value::Null) => "Fourier".into(),
        ("body", Value::Null) => "Transformer".into(),
        ("summary", Value::Null) => "0".into(),
        ("clip", Value::Null) => "inf".into(),
        (_, Value::Null) => "None".into(),
        ("feed_forward" | "max_points" | "member_dropout", value) => format!("Some({})", plain_text(&value)),
        ("attention_dropout" | "drop_path" | "head_dropout", value) => {
            format!("Rate({})", plain_text(&value))
        }
        (_, value) => plain_text(&value),
    }
}

fn plain_text(value: &Value) -> String {
    match value {
        Value::String(name) => variant(name),
        Value::Number(number) if number.is_f64() => format!("{:?}", number.as_f64().unwrap_or_default()),
        other => other.to_string(),
    }
}

/// The Rust name of an enum's variant, from the name that users give.
fn variant(name: &str) -> String {
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    name.replace("deepsets", "deep_sets").split(['_', '-']).map(capitalised).collect()
}
