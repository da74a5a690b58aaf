//! A search that is divided among shards, or among an executor's workers.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use ppe::study::{Findings, Search, Strategy};
use ppe::train::{Checkpoints, Executor, Shard};
use ppe::{Config, Diagrams, ErrorKind, Result, Trainer};
use tempfile::tempdir;

use crate::search::{find, search, small};
use crate::support::{assert_refused, fast_device, measured, toy};

const SPACE: &str = "rate = { low = 1e-4, high = 3e-2, log = true }\nheads = [1, 2]";

fn job(strategy: Strategy) -> (Search, Diagrams, Config) {
    let mut search = search(SPACE, [10, 2, 2]);
    search.strategy = Some(strategy);
    (search, toy(36, 3), small("epochs = 9\nmembers = 2\nclip = inf"))
}

/// Counts a step once for each run that takes it.
fn metered(steps: &mut usize) -> Trainer<'_> {
    Trainer::new(fast_device()).on_progress(|status| {
        *steps += status.group_runs;
        std::ops::ControlFlow::Continue(())
    })
}

fn alone((search, data, config): &(Search, Diagrams, Config)) -> (Findings, usize) {
    let mut steps = 0;
    let findings = search.run(&mut metered(&mut steps), data, config).unwrap();
    (findings, steps)
}

/// Answers the newest parcel first, and each of them twice.
#[derive(Default)]
struct Contrary {
    parcels: Vec<Vec<u8>>,
    repeat: Option<Vec<u8>>,
    most_out: usize,
    steps: usize,
}

impl Executor for &mut Contrary {
    fn workers(&self) -> usize {
        2
    }

    fn submit(&mut self, parcel: Vec<u8>) -> Result<()> {
        self.parcels.push(parcel);
        self.most_out = self.most_out.max(self.parcels.len());
        Ok(())
    }

    fn receive(&mut self, _: Duration) -> Result<Option<Vec<u8>>> {
        if let Some(answer) = self.repeat.take() {
            return Ok(Some(answer));
        }
        self.repeat = Some(metered(&mut self.steps).train_parcel(&self.parcels.pop().unwrap())?);
        Ok(self.repeat.clone())
    }
}

#[test]
fn an_executor_gives_the_same_findings_for_the_same_work() {
    for strategy in [Strategy::Halving, Strategy::Full] {
        let (job, mut workers, mut own_steps) = (job(strategy), Contrary::default(), 0);
        let findings = job.0.run(&mut metered(&mut own_steps).with_executor(&mut workers), &job.1, &job.2);
        assert_eq!((findings.unwrap(), workers.steps), alone(&job));
        assert_eq!((own_steps, workers.most_out), (0, 4));
    }
}

#[test]
fn a_parcel_holds_all_that_training_reads() {
    let without_a_class = toy(36, 3).subset(&(0..36).filter(|row| row % 3 != 1).collect::<Vec<_>>()).unwrap();
    let named = measured(24, 1).with_channel_names(["parts", "loops"]).unwrap();
    for data in [without_a_class, named] {
        let (search, config) = (search(SPACE, [2, 2, 1]), small("epochs = 2\nmembers = 1\nmax_points = 2"));
        let mut workers = Contrary::default();
        let findings =
            search.run(&mut Trainer::new(fast_device()).with_executor(&mut workers), &data, &config);
        assert_eq!(findings.unwrap(), find(&search, &data, &config));
    }
}

#[test]
fn a_waiting_caller_can_cancel_and_a_damaged_parcel_is_refused() {
    struct Silent<'a>(&'a mut Vec<u8>);
    impl Executor for Silent<'_> {
        fn workers(&self) -> usize {
            1
        }
        fn submit(&mut self, parcel: Vec<u8>) -> Result<()> {
            *self.0 = parcel;
            Ok(())
        }
        fn receive(&mut self, _: Duration) -> Result<Option<Vec<u8>>> {
            Ok(None)
        }
    }
    let ((search, data, config), mut parcel) = (job(Strategy::Halving), Vec::new());
    let trainer = Trainer::new(fast_device()).on_progress(|_| std::ops::ControlFlow::Break(()));
    let result = search.run(&mut trainer.with_executor(Silent(&mut parcel)), &data, &config);
    assert_refused(result, ErrorKind::Cancelled, "cancelled");

    let mut worker = Trainer::new(fast_device());
    let answer = worker.train_parcel(&parcel).unwrap();
    assert_refused(worker.train_parcel(&answer), ErrorKind::Input, "it is something else");
    for at in (0..parcel.len()).step_by(37) {
        let mut changed = parcel.clone();
        changed[at] ^= 1;
        assert_refused(worker.train_parcel(&changed), ErrorKind::Input, "cannot read the parcel");
        assert_refused(worker.train_parcel(&parcel[..at]), ErrorKind::Input, "cannot read the parcel");
    }
}

#[test]
fn shards_at_the_same_time_train_each_step_once_and_leave_nothing_to_gather() {
    for strategy in [Strategy::Halving, Strategy::Full] {
        let (job, folder, all_training) = (job(strategy), tempdir().unwrap(), Barrier::new(3));
        let shard = |index| {
            let mut steps = 0;
            let trainer = Trainer::new(fast_device()).on_progress(|status| {
                if steps == 0 {
                    all_training.wait();
                }
                steps += status.group_runs;
                std::ops::ControlFlow::Continue(())
            });
            let saves = Checkpoints::at(folder.path());
            job.0
                .run_shard(
                    &mut trainer.with_checkpoints(saves),
                    &job.1,
                    &job.2,
                    Shard::new(index, 3).unwrap(),
                )
                .unwrap();
            steps
        };
        let steps = thread::scope(|scope| {
            [1, 2, 3].map(|index| scope.spawn(move || shard(index))).map(|thread| thread.join().unwrap())
        });
        let mut gathering = 0;
        let saves = Checkpoints::at(folder.path());
        let findings = job.0.run(&mut metered(&mut gathering).with_checkpoints(saves), &job.1, &job.2);
        assert_eq!((findings.unwrap(), steps.iter().sum()), alone(&job));
        assert_eq!(gathering, 0);
    }
}

#[test]
fn a_shard_leaves_the_others_their_parts_and_gathering_trains_what_is_missing() {
    for (strategy, most) in [(Strategy::Halving, 0.6), (Strategy::Full, 0.35)] {
        let (job, folder, mut steps) = (job(strategy), tempdir().unwrap(), [0; 3]);
        let (search, data, config) = &job;
        for (index, steps) in steps[..2].iter_mut().enumerate() {
            let trainer = &mut metered(steps).with_checkpoints(Checkpoints::under(folder.path()));
            search.run_shard(trainer, data, config, Shard::new(index, 3).unwrap()).unwrap();
        }
        let saves = Checkpoints::under(folder.path());
        let findings = search.run(&mut metered(&mut steps[2]).with_checkpoints(saves), data, config);
        let all = steps.iter().sum();
        assert_eq!((findings.unwrap(), all), alone(&job));
        assert!(steps[..2].iter().all(|&own| own > 0 && own as f64 <= most * all as f64), "{steps:?}");
    }
}

#[test]
fn a_shard_needs_a_folder_and_a_number_in_range() {
    let (search, data, config) = job(Strategy::Full);
    let result =
        search.run_shard(&mut Trainer::new(fast_device()), &data, &config, Shard::new(0, 2).unwrap());
    assert_refused(result, ErrorKind::Input, "no folder to share");
    for (text, words) in [("3/2", "no shard 3 of 2"), ("0/0", "no shard 0 of 0"), ("2", "not a shard")] {
        assert_refused(text.parse::<Shard>(), ErrorKind::Input, words);
    }
}
