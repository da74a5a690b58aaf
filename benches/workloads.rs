//! Every workload of `ppe::bench` on the CPU and on the first GPU, on short and on long sets.
//!
//! An element is a token. `cargo bench -- cuda/long/attention` selects by name.

use std::cell::LazyCell;
use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use ppe::Device;
use ppe::bench::{Case, Limits, Sample, Work, Workload};

fn workloads(criterion: &mut Criterion) {
    let samples = [("short", Sample::short_orbits().unwrap()), ("long", Sample::long_orbits().unwrap())];
    let gpu = Device::cuda(0).inspect_err(|error| eprintln!("skipped: the GPU benches: {error}"));
    for (kind, device) in [("cpu", Device::cpu())].into_iter().chain(gpu.map(|gpu| ("cuda", gpu))) {
        let limits = LazyCell::new(|| Limits::measure(&device).unwrap());
        for (data, sample) in &samples {
            let mut group = criterion.benchmark_group(format!("{kind}/{data}"));
            group.sampling_mode(SamplingMode::Flat);
            for case in cases(&device, sample) {
                group.throughput(Throughput::Elements(sample.typical_tokens(&case).unwrap() as u64));
                // Made on first use, so that a case that is not selected compiles nothing.
                let (mut workload, mut total, mut count) = (None, Duration::ZERO, 0);
                group.bench_function(case.to_string(), |bencher| {
                    let workload =
                        workload.get_or_insert_with(|| Workload::new(&device, sample, &case).unwrap());
                    bencher.iter_custom(|repeats| {
                        // Criterion refuses a time of zero, which a difference can be.
                        let time = workload.time(repeats).unwrap().max(Duration::from_nanos(repeats));
                        (total, count) = (total + time, count + repeats);
                        time
                    });
                });
                if let Some(mut workload) = workload {
                    workload.check().unwrap();
                    let floor = workload.cost().floor(&limits);
                    let share = 100.0 * floor.seconds * count as f64 / total.as_secs_f64();
                    println!("{:24}floor:  {share:.1}% of it, bound by {:?}\n", "", floor.bound);
                }
            }
        }
    }
}

/// Each kind of work for one run, and for a group, which fills a GPU where one run cannot.
fn cases(device: &Device, sample: &Sample) -> Vec<Case> {
    let sizes = |work| {
        let alone = Case::new(work, sample.usual_batch(device));
        let mut other = alone;
        match work {
            Work::Model => other.batch = 1,
            _ => other.runs = sample.usual_runs(device),
        }
        [alone, other]
    };
    Work::all().flat_map(sizes).collect()
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    targets = workloads
}
criterion_main!(benches);
