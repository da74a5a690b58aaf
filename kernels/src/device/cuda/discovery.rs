//! Finds a copy of NVRTC that suits the driver and the card.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::driver::OLDEST_CUDA;
use super::{Capability, Nvrtc, Version};
use crate::{Error, Result};

/// Names NVRTC's file or its folder. When it is set, nothing else is searched.
const OVERRIDE: &str = "PPE_NVRTC";

const FILE_NAMES: [&str; 3] = ["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"];

/// See [`Nvrtc::use_python_path`].
static PYTHON_PATH: OnceLock<Vec<PathBuf>> = OnceLock::new();

impl Nvrtc {
    /// Tells a process that runs inside Python its `sys.path`. The copies that pip has put there are
    /// then tried before any other off the loader's path. Only the first call counts.
    ///
    /// ```
    /// ppe_kernels::device::cuda::Nvrtc::use_python_path(vec!["/opt/venv/lib/python3.12/site-packages".into()]);
    /// ```
    pub fn use_python_path(folders: Vec<PathBuf>) {
        PYTHON_PATH.get_or_init(|| folders);
    }

    /// The first copy of NVRTC 12 or later on this machine. Needs no GPU or driver.
    ///
    /// `PPE_NVRTC` may name the file or its folder. Otherwise the loader's path is searched, then CUDA
    /// toolkits, conda and pip's `nvidia` folders.
    pub fn find() -> Result<Self> {
        search(None, Ok)
    }

    /// The first copy whose output this driver and card can run, and the target to compile for.
    pub(in crate::device) fn find_for(driver: Version, card: Capability) -> Result<(Self, Capability)> {
        search(Some(driver), |nvrtc| {
            if nvrtc.version().major > driver.major {
                let message = format!("{nvrtc} is newer than the driver, which supports CUDA {driver}");
                return Err(Error::device(message));
            }
            match nvrtc.targets().into_iter().filter(|&target| card.runs(target)).max() {
                Some(target) => Ok((nvrtc, target)),
                None => Err(Error::device(format!("{nvrtc} is too old to compile for {card}"))),
            }
        })
    }
}

/// What `accept` makes of the first copy that it takes, or else why the first copy was refused.
fn search<T>(driver: Option<Version>, accept: impl Fn(Nvrtc) -> Result<T>) -> Result<T> {
    let attempt = |nvrtc: Nvrtc| {
        if nvrtc.version().major < OLDEST_CUDA {
            return Err(Error::device(format!("{nvrtc} is too old: {OLDEST_CUDA}.0 or later is needed")));
        }
        accept(nvrtc)
    };
    let package = match driver {
        Some(Version { major: 13.., .. }) => "'nvidia-cuda-nvrtc==13.*'",
        _ => "nvidia-cuda-nvrtc-cu12",
    };
    if let Some(chosen) = variable(OVERRIDE) {
        let file = files_in(&chosen).next().unwrap_or(chosen);
        return Nvrtc::open(&file).and_then(attempt).map_err(|error| {
            error
                .at(OVERRIDE)
                .help(format!("unset it, or point it at the libnvrtc of `pip install {package}`"))
        });
    }
    let on_loader_path = FILE_NAMES.into_iter().map(PathBuf::from);
    let elsewhere = std::iter::once_with(folders).flatten().flat_map(|folder| files_in(&folder));
    let mut refusal = None;
    for nvrtc in on_loader_path.chain(elsewhere).filter_map(|file| Nvrtc::open(&file).ok()) {
        match attempt(nvrtc) {
            Ok(found) => return Ok(found),
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    let error = refusal.unwrap_or_else(|| Error::device("NVRTC, the CUDA kernel compiler, was not found"));
    Err(error
        .help(format!("run `pip install -U {package}`, or set {OVERRIDE} to a libnvrtc that suits the GPU")))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    FILE_NAMES.map(|name| folder.join(name)).into_iter().filter(|file| file.is_file())
}

/// Where toolkits, conda and pip put NVRTC, the places that the user has named first.
fn folders() -> Vec<PathBuf> {
    let list = |name| env::split_paths(&env::var_os(name).unwrap_or_default()).collect::<Vec<_>>();
    let home = |pattern| env::home_dir().map(|home| matches(&home, pattern)).unwrap_or_default();

    let mut toolkits: Vec<_> =
        ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    toolkits.extend(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    toolkits.extend(matches(Path::new("/usr/local"), "cuda-*").into_iter().rev());

    let mut pythons: Vec<_> = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    pythons.extend(list("PATH").iter().filter_map(|bin| Some(bin.parent()?.to_owned())));
    pythons.extend([home(".local"), home(".pyenv/versions/*")].concat());
    let mut packages = list("PYTHONPATH");
    packages.extend(pythons.iter().flat_map(|prefix| matches(prefix, "lib/python3*/*-packages")));

    let in_toolkits = toolkits.iter().flat_map(|root| [root.join("lib64"), root.join("lib")]);
    let in_wheels = |root: &PathBuf| [root.join("nvidia/cu13/lib"), root.join("nvidia/cuda_nvrtc/lib")];
    let in_this_python = PYTHON_PATH.get().into_iter().flatten().flat_map(in_wheels);
    let all = in_this_python.chain(in_toolkits).chain(packages.iter().flat_map(in_wheels));
    // An empty or relative entry of a list must not load code from the working directory.
    all.filter(|folder| folder.is_absolute()).collect()
}

fn matches(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let root = glob::Pattern::escape(&root.to_string_lossy());
    glob::glob(&format!("{root}/{pattern}")).into_iter().flatten().flatten().collect()
}
