//! What is kept of one run, and its safetensors file.

use std::borrow::Cow;
use std::sync::Arc;

use bytemuck::{cast_slice, pod_collect_to_vec};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::identity::{Key, PROGRAM};
use crate::model::Matrix;
use crate::ops::RunState;
use crate::train::{Epoch, Outcome};

pub(super) type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const STATE_TENSORS: [&str; 3] = ["weights", "moments", "snapshot"];
const UNSEEN_TENSORS: [&str; 2] = ["held_out", "validation"];

/// How far a run has got. Its batches so far follow from its seed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::train) struct Position {
    pub steps: usize,
    pub history: Vec<Epoch>,
    pub best_epoch: Option<usize>,
    pub diverged: bool,
}

impl Position {
    pub fn best(&self) -> Option<Epoch> {
        self.history.get(self.best_epoch?.checked_sub(1)?).copied()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::train) enum Record {
    /// Without its state, the run can only go on by starting again.
    Unfinished(Position, Option<Arc<RunState>>),
    Finished(Arc<Outcome>),
}

/// All of a record but its tensors.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RecordHeader<'a> {
    /// The sum of the epoch's losses may be NaN, so the progress is stored as bits.
    Unfinished {
        position: Position,
        progress: Option<[u32; 3]>,
    },
    Finished(Cow<'a, Outcome>),
}

impl Record {
    pub fn history(&self) -> &[Epoch] {
        match self {
            Self::Unfinished(position, _) => &position.history,
            Self::Finished(outcome) => &outcome.history,
        }
    }

    /// Whether the run has stopped, or has completed `pause` epochs.
    pub fn has_reached(&self, pause: usize) -> bool {
        matches!(self, Self::Finished(_)) || self.history().len() >= pause
    }

    pub(super) fn state_bytes(&self) -> usize {
        match self {
            Self::Unfinished(_, Some(state)) => state.bytes(),
            _ => 0,
        }
    }

    pub(super) fn without_state(&self) -> Self {
        match self {
            Self::Unfinished(position, _) => Self::Unfinished(position.clone(), None),
            finished => finished.clone(),
        }
    }

    pub(super) fn to_bytes(&self, key: Key) -> Fallible<Vec<u8>> {
        let mut views = Vec::new();
        let header = match self {
            Self::Unfinished(position, state) => {
                let arrays = state.iter().flat_map(|state| [&state.weights, &state.moments, &state.snapshot]);
                for (name, values) in STATE_TENSORS.into_iter().zip(arrays) {
                    views.push(view(name, vec![values.len()], values)?);
                }
                let progress = state.as_ref().map(|state| bytemuck::cast(state.progress));
                RecordHeader::Unfinished { position: position.clone(), progress }
            }
            Self::Finished(outcome) => {
                if let Some(weights) = &outcome.weights {
                    views.push(view("weights", vec![weights.len()], weights)?);
                }
                if let Some(test) = &outcome.test_predictions {
                    views.push(view("test", vec![test.rows(), test.columns()], test.values())?);
                }
                for (name, own) in UNSEEN_TENSORS.into_iter().zip(outcome.unseen_predictions.iter().flatten())
                {
                    views.push(view(name, vec![own.rows(), own.columns()], own.values())?);
                }
                RecordHeader::Finished(Cow::Borrowed(outcome))
            }
        };
        let header = serde_json::to_string(&header)?;
        let checksum = checksum(key, &header, &mut views);
        let metadata = [("run", header), ("checksum", checksum), ("program", PROGRAM.clone())];
        Ok(safetensors::serialize(views, Some(metadata.map(|(name, text)| (name.to_owned(), text)).into()))?)
    }

    pub(super) fn from_bytes(bytes: &[u8], key: Key) -> Fallible<Self> {
        let (file, header) =
            (SafeTensors::deserialize(bytes)?, metadata(bytes, "run").ok_or("it is not a run")?);
        if metadata(bytes, "checksum") != Some(checksum(key, &header, &mut file.tensors())) {
            return Err("its checksum is wrong".into());
        }
        let values = |name: &str| file.tensor(name).map(|view| pod_collect_to_vec::<u8, f32>(view.data()));
        let matrix =
            |name: &str| Some(Matrix::new(values(name).ok()?, *file.tensor(name).ok()?.shape().last()?));
        Ok(match serde_json::from_str(&header)? {
            RecordHeader::Unfinished { position, progress: None } => Self::Unfinished(position, None),
            RecordHeader::Unfinished { position, progress: Some(bits) } => {
                let ([weights, moments, snapshot], progress) =
                    (STATE_TENSORS.map(values), bytemuck::cast(bits));
                let state = RunState { weights: weights?, moments: moments?, snapshot: snapshot?, progress };
                Self::Unfinished(position, Some(Arc::new(state)))
            }
            RecordHeader::Finished(outcome) => Self::Finished(Arc::new(Outcome {
                test_predictions: matrix("test"),
                unseen_predictions: matrix(UNSEEN_TENSORS[0]).zip(matrix(UNSEEN_TENSORS[1])).map(Into::into),
                weights: values("weights").ok(),
                ..outcome.into_owned()
            })),
        })
    }

    /// The program that wrote these bytes. Format 1 does not say.
    pub(super) fn maker(bytes: &[u8]) -> String {
        metadata(bytes, "program").unwrap_or_default()
    }
}

fn view<'a>(name: &str, shape: Vec<usize>, values: &'a [f32]) -> Fallible<(String, TensorView<'a>)> {
    Ok((name.to_owned(), TensorView::new(Dtype::F32, shape, cast_slice(values))?))
}

fn metadata(bytes: &[u8], name: &str) -> Option<String> {
    SafeTensors::read_metadata(bytes).ok()?.1.metadata().as_ref()?.get(name).cloned()
}

/// It covers the key, so a file under another run's name is not taken for that run.
fn checksum(key: Key, header: &str, tensors: &mut [(String, TensorView)]) -> String {
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let mut hash = Xxh3::new();
    hash.update(format!("{key}{header}").as_bytes());
    for (name, view) in tensors {
        hash.update(format!("{name}{:?}", view.shape()).as_bytes());
        hash.update(view.data());
    }
    format!("{:032x}", hash.digest128())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn stored(key: u128) -> Vec<u8> {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/checkpoint.v1");
        fs::read(format!("{folder}/{}.run.safetensors", Key(key))).unwrap()
    }

    #[test]
    fn stored_version_1_runs_open() {
        let Record::Unfinished(position, Some(state)) = Record::from_bytes(&stored(1), Key(1)).unwrap()
        else {
            panic!("the first run is unfinished");
        };
        assert_eq!((position.steps, position.best_epoch, position.history[0].loss), (3, Some(1), 0.75));
        assert_eq!((&state.weights[..], &state.snapshot[..]), (&[1.0, 2.0][..], &[7.0, 8.0][..]));
        assert_eq!((&state.moments[..], state.progress.mean_loss()), (&[3.0, 4.0, 5.0, 6.0][..], Some(0.5)));

        let Record::Finished(outcome) = Record::from_bytes(&stored(2), Key(2)).unwrap() else {
            panic!("the second run is finished");
        };
        assert_eq!((outcome.validation_score(), outcome.weights.clone()), (Some(0.5), Some(vec![1.0, 2.0])));
        assert_eq!(outcome.test_predictions.as_ref().unwrap().row(0), [0.25, 0.75]);
    }

    #[test]
    fn a_file_that_is_changed_cut_or_misnamed_is_never_another_record() {
        let bytes = stored(1);
        let record = Record::from_bytes(&bytes, Key(1)).unwrap();
        assert!(Record::from_bytes(&bytes, Key(2)).is_err());
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert!(Record::from_bytes(&changed, Key(1)).ok().is_none_or(|read| read == record), "byte {at}");
            assert!(Record::from_bytes(&bytes[..at], Key(1)).is_err());
        }
    }
}
