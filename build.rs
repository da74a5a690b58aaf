//! Hashes this crate's sources. With the hash of the kernels' crate, that is the program's identity.

use std::{error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src");
    let mut hash = xxhash_rust::xxh3::Xxh3::new();
    for path in glob::glob("src/**/[!.]*.rs")? {
        hash.update(&fs::read(path?)?);
    }
    println!("cargo::rustc-env=PPE_SOURCE_HASH={:016x}", hash.digest());
    Ok(())
}
