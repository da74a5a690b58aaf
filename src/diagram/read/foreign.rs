//! Files that are not read, and how to convert each.

use std::path::Path;

use crate::{Error, Result, flag, message};

const SAVE_AS_TEXT: &str = "open it with the program that wrote it, and save a CSV, .npz or JSON file";
const R_DATA: &str = "load it in R, and save each diagram with write.csv(x$diagram, FILE)";
const DIPHA: &str = "convert it: np.savetxt(OUT, np.fromfile(FILE, \"<i8,<f8,<f8\", offset=24).tolist(), header=\"dim birth death\")";
const UNPACK: &str = "unpack it first";

/// A file's first bytes, what it is, and the way out.
const SIGNATURES: [(&[u8], &str, &str); 12] = [
    (b"X\n\0\0\0", "an R object (.rds)", R_DATA),
    (b"RDX3\n", "R's data file (.rda)", R_DATA),
    (b"RDX2\n", "R's data file (.rda)", R_DATA),
    (&8_067_171_840_u64.to_le_bytes(), "DIPHA's binary file", DIPHA),
    (b"BZh9", "bzip2 data", UNPACK),
    (b"\xfd7zXZ", "xz data", UNPACK),
    (b"\x28\xb5\x2f\xfd", "zstd data", UNPACK),
    (b"\x89HDF", "an HDF5 file", SAVE_AS_TEXT),
    (b"MATLAB ", "a MATLAB file", "save it with writematrix, or with np.savez after scipy.io.loadmat"),
    (b"PAR1", "a Parquet file", "convert it: pd.read_parquet(FILE).to_csv(\"diagrams.csv\", index=False)"),
    (b"ARROW1", "an Arrow file", "convert it: pd.read_feather(FILE).to_csv(\"diagrams.csv\", index=False)"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook", "save the sheet as CSV UTF-8"),
];

/// Fails if a file with this `ending` and `start` is of a kind that is known, but not read.
pub(super) fn check(path: &Path, ending: &str, start: &[u8]) -> Result<()> {
    if matches!(start, [0x80, 2..=5, ..] | [b'(', b'l' | b'd', b'p', b'0', ..])
        || ["pkl", "pickle", "joblib"].contains(&ending)
    {
        return Err(pickle("it is a Python pickle", &format!("pickle.load(open({path:?}, \"rb\"))")));
    }
    // R also packs its files with bzip2 or xz.
    let start = if ["rda", "rdata"].contains(&ending) { b"RDX3\n" } else { start };
    SIGNATURES.iter().find(|entry| start.starts_with(entry.0)).map_or(Ok(()), |(_, kind, help)| {
        Err(Error::input(format!("it is {kind}, which ppe does not read")).help(*help))
    })
}

/// `load` is the Python expression that gives the pickle's contents.
pub(super) fn pickle(what: &str, load: &str) -> Error {
    Error::input(format!("{what}; opening one can run any code, so ppe does not")).help(format!(
        "if you trust the file, convert it with this line of Python:\n  \
         import json, pickle, numpy as np; json.dump({load}, open(\"diagrams.json\", \"w\"), default=lambda array: array.tolist())\n\
         Or save one diagram with np.savez(\"diagram.npz\", *dgms), and a data frame with to_csv"
    ))
}

/// A zip archive with these `members`, none of which is a NumPy array.
pub(super) fn archive(path: &Path, members: &[String]) -> Error {
    let has = |end: &str| members.iter().any(|name| name.ends_with(end));
    if has("data.pkl") {
        return pickle(
            "it is a PyTorch file, which is a pickle",
            &format!("__import__(\"torch\").load({path:?})"),
        );
    }
    if has("workbook.xml") || has("content.xml") {
        return Error::input("it is a spreadsheet workbook, which ppe does not read")
            .help("save the sheet as CSV UTF-8");
    }
    Error::input("it is a zip archive with no NumPy arrays")
        .help("unpack it and give the folder; for a set of graphs, use `ppe diagrams graphs`")
}

pub(super) fn binary() -> Error {
    Error::input("it is neither text nor a NumPy file: it holds NUL bytes").help(message!(
        "{SAVE_AS_TEXT}; for UTF-16 with no byte-order mark, pass {}",
        flag("encoding").with("utf-16le")
    ))
}
