//! What is kept of one run, and its safetensors file.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::{cast_slice, pod_collect_to_vec};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::Key;
use crate::diagram::Preparation;
use crate::model::Matrix;
use crate::ops::{Progress, RunState};
use crate::task::Scaling;
use crate::train::{Epoch, Outcome};

pub(super) type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const STATE_TENSORS: [&str; 3] = ["weights", "moments", "snapshot"];

/// How far a run has got. Its batches so far follow from its seed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::train) struct Position {
    pub steps: usize,
    pub history: Vec<Epoch>,
    pub best_epoch: Option<usize>,
    pub diverged: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::train) enum Record {
    /// Without its state, the run can only go on by starting again.
    Unfinished(Position, Option<Arc<RunState>>),
    Finished(Outcome),
}

/// All of a record but its tensors.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RecordHeader {
    /// The sum of the epoch's losses may be NaN, so the progress is stored as bits.
    Unfinished { position: Position, progress: Option<[u32; 3]> },
    Finished {
        history: Vec<Epoch>,
        best_epoch: Option<usize>,
        diverged: bool,
        preparation: Preparation,
        scaling: Scaling,
    },
}

impl Record {
    pub fn history(&self) -> &[Epoch] {
        match self {
            Self::Unfinished(Position { history, .. }, _) | Self::Finished(Outcome { history, .. }) => {
                history
            }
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

    pub(super) fn drop_state(&mut self) {
        if let Self::Unfinished(_, state) = self {
            *state = None;
        }
    }

    pub(super) fn to_bytes(&self, key: Key) -> Fallible<Vec<u8>> {
        let mut tensors = Vec::<(&str, Vec<usize>, &[f32])>::new();
        let header = match self {
            Self::Unfinished(position, state) => {
                let arrays = state.iter().flat_map(|state| [&state.weights, &state.moments, &state.snapshot]);
                tensors.extend(
                    STATE_TENSORS
                        .into_iter()
                        .zip(arrays)
                        .map(|(name, all)| (name, vec![all.len()], &all[..])),
                );
                let progress = state.as_ref().map(|state| bytemuck::cast(state.progress));
                RecordHeader::Unfinished { position: position.clone(), progress }
            }
            Self::Finished(Outcome {
                history,
                best_epoch,
                diverged,
                preparation,
                scaling,
                test_predictions,
                weights,
            }) => {
                tensors.extend(weights.iter().map(|all| ("weights", vec![all.len()], &all[..])));
                let outputs = test_predictions.iter();
                tensors
                    .extend(outputs.map(|rows| ("test", vec![rows.rows(), rows.columns()], rows.values())));
                let (history, preparation, scaling) = (history.clone(), preparation.clone(), scaling.clone());
                RecordHeader::Finished {
                    history,
                    best_epoch: *best_epoch,
                    diverged: *diverged,
                    preparation,
                    scaling,
                }
            }
        };
        let mut views = Vec::new();
        for (name, shape, values) in tensors {
            views.push((name.to_owned(), TensorView::new(Dtype::F32, shape, cast_slice(values))?));
        }
        let header = serde_json::to_string(&header)?;
        let checksum = checksum(key, &header, &mut views);
        let metadata = HashMap::from([("run".to_owned(), header), ("checksum".to_owned(), checksum)]);
        Ok(safetensors::serialize(views, Some(metadata))?)
    }

    pub(super) fn from_bytes(bytes: &[u8], key: Key) -> Fallible<Self> {
        let (file, (_, metadata)) = (SafeTensors::deserialize(bytes)?, SafeTensors::read_metadata(bytes)?);
        let text =
            |name: &str| metadata.metadata().as_ref().and_then(|all| all.get(name)).ok_or("it is not a run");
        if *text("checksum")? != checksum(key, text("run")?, &mut file.tensors()) {
            return Err("its checksum is wrong".into());
        }
        let values = |name: &str| file.tensor(name).map(|view| pod_collect_to_vec::<u8, f32>(view.data()));
        Ok(match serde_json::from_str(text("run")?)? {
            RecordHeader::Unfinished { position, progress: None } => Self::Unfinished(position, None),
            RecordHeader::Unfinished { position, progress: Some(bits) } => {
                let ([weights, moments, snapshot], progress) =
                    (STATE_TENSORS.map(values), bytemuck::cast::<_, Progress>(bits));
                let state = RunState { weights: weights?, moments: moments?, snapshot: snapshot?, progress };
                Self::Unfinished(position, Some(Arc::new(state)))
            }
            RecordHeader::Finished { history, best_epoch, diverged, preparation, scaling } => {
                let columns = file.tensor("test").ok().and_then(|view| view.shape().last().copied());
                let test_predictions =
                    values("test").ok().zip(columns).map(|(all, columns)| Matrix::new(all, columns));
                let weights = values("weights").ok();
                Self::Finished(Outcome {
                    history,
                    best_epoch,
                    diverged,
                    preparation,
                    scaling,
                    test_predictions,
                    weights,
                })
            }
        })
    }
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
        assert_eq!((outcome.validation_score(), outcome.weights), (Some(0.5), Some(vec![1.0, 2.0])));
        assert_eq!(outcome.test_predictions.unwrap().row(0), [0.25, 0.75]);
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
