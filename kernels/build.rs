//! Embeds the files of `kernels/cuda/` and their hash. NVRTC compiles them at run time, so this needs no CUDA.

use std::{env, error::Error, fmt::Write, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cuda");
    println!("cargo::rerun-if-changed=src");
    let mut files = Vec::new();
    for entry in fs::read_dir("cuda")? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && (name.ends_with(".cu") || name.ends_with(".cuh")) {
            files.push((name, fs::read_to_string(entry.path())?));
        }
    }
    files.sort();

    let mut table = String::new();
    for (name, text) in &files {
        writeln!(table, "    (c{name:?}, c{text:?}),")?;
    }
    let hash = xxhash_rust::xxh3::xxh3_128(table.as_bytes());
    let mut sources = table.clone().into_bytes();
    for path in glob::glob("src/**/[!.]*.rs")? {
        sources.extend(fs::read(path?)?);
    }
    let whole = xxhash_rust::xxh3::xxh3_128(&sources);
    let code = format!(
        "static KERNEL_FILES: &[(&CStr, &CStr)] = &[\n{table}];\n\
         pub(crate) const KERNEL_HASH: u128 = {hash:#x};\n\
         /// A hash of all of this crate's sources, in CUDA and in Rust.\npub const SOURCE_HASH: u128 = {whole:#x};\n"
    );
    fs::write(Path::new(&env::var("OUT_DIR")?).join("kernels.rs"), code)?;
    Ok(())
}
