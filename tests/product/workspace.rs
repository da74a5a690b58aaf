//! A reused workspace: the model's own results, and no allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::ControlFlow;
use std::thread;

use ppe::diagram::Variables;
use ppe::{Device, Diagrams, ErrorKind, Model};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::support::{
    Point, assert_close, assert_refused, device, fast_device, fit, measured, rounding, toy,
};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// Counts for each thread, so that other tests do not disturb the count.
struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.realloc(memory, layout, size) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub fn allocations(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

/// Trained on the CPU, which is quick, and moved to `device`.
pub fn trained(device: &Device, data: &Diagrams, settings: &str) -> Model {
    let model = fit(&Device::cpu(), data, &format!("epochs = 2\n{settings}"));
    Model::from_bytes(&model.to_bytes().unwrap(), device.clone()).unwrap()
}

/// Some are essential or on the diagonal, so a model leaves them out.
pub fn points(random: &mut Pcg64Mcg, count: usize) -> impl Iterator<Item = Point> {
    (0..count).map(|_| {
        let (birth, life) = (random.random_range(-0.1..0.5), random.random_range(0.0..1.0));
        (
            random.random_range(0..2),
            birth,
            birth + [life, life, life, 0.0, f64::INFINITY][random.random_range(0..5)],
        )
    })
}

#[test]
fn no_call_within_its_room_allocates_from_the_first_on() {
    let is_emulated = device().is_cuda() && !fast_device().is_cuda();
    // The largest calls take several chunks, and are worth sharing among threads.
    let (calls, rooms) =
        if is_emulated { (4, &[(3, 70)][..]) } else { (70, &[(1, 0), (1, 400), (9, 40), (30, 140)][..]) };
    let shapes = ["members = 5", "max_points = 20", "body = 'deepsets'", "body = 'mean'", "body = 'query'"];
    for settings in &shapes[..if is_emulated { 2 } else { shapes.len() }] {
        let (model, mut random) = (trained(&device(), &toy(12, 3), settings), Pcg64Mcg::seed_from_u64(0));
        for &(diagrams, most) in rooms {
            let mut workspace = model.workspace(diagrams, most).unwrap();
            let mut input = Diagrams::with_capacity(diagrams, diagrams * most);
            for call in 0..calls {
                // Each of the first calls takes the most of one kind of room.
                let size = [most, 32, 64, 128, 0].get(call).map(|&size| most.min(size));
                let count = allocations(|| {
                    input.clear();
                    for _ in 0..size.map_or(random.random_range(1..=diagrams.min(4)), |_| diagrams) {
                        match size {
                            Some(size) => input.push((0..size).map(|place| (0, 0.0, 0.1 + place as f64))),
                            None => {
                                let size = random.random_range(0..=most);
                                input.push(points(&mut random, size))
                            }
                        }
                        .unwrap();
                    }
                    assert_eq!(workspace.encode(&input).unwrap().rows(), input.len());
                    assert!(!workspace.predict(&input).unwrap().class(0).is_empty());
                });
                assert_eq!(count, 0, "{settings}: call {call} in room for {diagrams} x {most}");
            }
        }
        let input = toy(2, 2);
        assert!(allocations(|| drop(model.encode(&input))) > 0, "the count sees nothing");
    }
}

#[test]
fn covariates_allocate_nothing_and_a_refusal_costs_no_room() {
    let (data, names) = (measured(12, 0), ["site", "dose"]);
    let model = trained(&device(), &data, "members = 2");
    let mut workspace = model.workspace(1, 2).unwrap();
    let room = Variables::new(names, Vec::with_capacity(2)).unwrap();
    let mut input = Diagrams::with_capacity(1, 2).with_covariates(room).unwrap();
    assert_refused(input.push_with_covariates([], &[1.0]), ErrorKind::Input, "a row of 2");
    assert_refused(input.push_with_covariates([], &[1.0, f64::NAN]), ErrorKind::Input, "\"dose\" is NaN");
    assert_refused(workspace.predict(&toy(1, 1)), ErrorKind::Input, "needs the covariates");
    let expected = model.predict(&data).unwrap();
    for row in 0..3 {
        let (given, mut found) = (data.covariates().unwrap().row(row), [0.0; 2]);
        let count = allocations(|| {
            input.clear();
            input.push_with_covariates(data.diagram(row).iter(), &[given[1], given[0]]).unwrap();
            found.copy_from_slice(workspace.predict(&input).unwrap().values().row(0));
        });
        assert_eq!(count, 0);
        assert_close(&found, expected.values().row(row), 1000.0 * rounding(&device()));
    }
}

#[test]
fn each_thread_has_its_own_and_one_that_is_too_small_grows() {
    let (data, device) = (toy(40, 3), fast_device());
    let model = &trained(&device, &data, "members = 5");
    let expected = &model.encode(&data).unwrap();
    thread::scope(|scope| {
        for size in [1, 7, 40] {
            let (mut workspace, part) =
                (model.workspace(1, 1).unwrap(), data.subset(&Vec::from_iter(0..size)).unwrap());
            let tolerance = rounding(&device);
            scope.spawn(move || {
                let found = workspace.encode(&part).unwrap().values();
                assert_close(found, &expected.values()[..size * model.encoding_width()], tolerance);
            });
        }
    });
    for (diagrams, points) in [(0, 1), (usize::MAX, 1), (1, usize::MAX)] {
        assert_refused(model.workspace(diagrams, points), ErrorKind::Input, "cannot make room");
    }
}

#[test]
fn a_long_call_reports_its_progress_and_can_be_cancelled() {
    let (model, data, mut shares) = (trained(&Device::cpu(), &toy(12, 3), ""), toy(4000, 3), Vec::new());
    crate::support::on_threads(1, || {
        let cancelled = model.predict_with_progress(&data, |_| ControlFlow::Break(()));
        assert_refused(cancelled, ErrorKind::Cancelled, "cancelled");
        let observer = |share| {
            shares.push(share);
            ControlFlow::Continue(())
        };
        assert_eq!(model.encode_with_progress(&data, observer).unwrap(), model.encode(&data).unwrap());
    });
    assert!(shares.len() > 2 && shares.is_sorted() && shares.last() == Some(&1.0), "{shares:?}");
}
