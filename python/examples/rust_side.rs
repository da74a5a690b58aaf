//! The Rust side of `tools/python_overhead.py`: does each job that standard input names, then says so.

use std::error::Error;
use std::hint::black_box;
use std::io;
use std::path::PathBuf;

use ppe::model::{PooledEncoder, PooledSettings};
use ppe::{Config, Device, Diagrams, Model, Trainer};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("give the folder of data and models")?);
    let (all, config) = (Diagrams::load(folder.join("data.npz"))?, Config::load(folder.join("config.toml"))?);
    let load = |name: &str| Model::load(folder.join(name).with_extension("safetensors"), Device::cpu());
    let (classifier, regressor) = (load("classifier")?, load("regressor")?);
    let (pooled, one) = (PooledEncoder::fit(&all, &PooledSettings::default())?, all.subset(&[0])?);
    let lists: Vec<Vec<_>> = all.iter().map(|diagram| diagram.points.to_vec()).collect();

    for line in io::stdin().lines() {
        let line = line?;
        let [job, start, count, repeats] = line.split(' ').collect::<Vec<_>>()[..] else {
            return Err("give a job, `packed` or `lists`, `one` or `all`, and the repeats".into());
        };
        let (ready, from_lists) = (if count == "one" { &one } else { &all }, start == "lists");
        for _ in 0..repeats.parse()? {
            let points =
                lists[..ready.len()].iter().map(|own| own.iter().map(|&[birth, death]| (0, birth, death)));
            let packed = from_lists.then(|| Diagrams::from_diagrams(points)).transpose()?;
            let data = packed.as_ref().unwrap_or(ready);
            let model = if job == "regress" { &regressor } else { &classifier };
            match job {
                "fit" => {}
                "pool" if from_lists => drop(black_box(pooled.warnings(data)?)),
                _ if from_lists => drop(black_box(model.warnings(data)?)),
                _ => {}
            }
            match job {
                "classify" | "regress" => drop(black_box(model.predict(data)?)),
                "encode" => drop(black_box(model.encode(data)?)),
                "pool" => drop(black_box(pooled.encode(data)?)),
                "fit" => {
                    let labels = all.labels().ok_or("the data has no labels")?.iter();
                    let labelled = packed.map(|own| own.with_labels(labels)).transpose()?;
                    black_box(Trainer::new(Device::cpu()).fit(labelled.as_ref().unwrap_or(&all), &config)?);
                }
                _ => return Err(format!("there is no job {job:?}").into()),
            }
        }
        println!("done");
    }
    Ok(())
}
