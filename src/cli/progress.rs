//! Shows a training's progress, and says early how long it will take.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use ppe::Device;
use ppe::train::Status;

use super::console;

const BAR_STEPS: u64 = 1000;
const BAR_INTERVAL: Duration = Duration::from_millis(100);
/// Without a terminal, progress is a line now and then.
const LINE_INTERVAL: Duration = Duration::from_secs(30);
const PACE_KNOWN: Duration = Duration::from_secs(2);
const WORTH_ANNOUNCING: Duration = Duration::from_secs(30);
const WORTH_SHORTENING: Duration = Duration::from_secs(3600);

/// A bar on a terminal, and a line now and then in a log.
struct Meter {
    bar: ProgressBar,
    advice: String,
    announced: bool,
    shown: Instant,
}

impl Meter {
    /// `shortcuts` names the options that shorten the work.
    fn new(device: &Device, shortcuts: &str) -> Self {
        let style = ProgressStyle::with_template("{bar:24} {wide_msg}").expect("the template is well formed");
        let bar = ProgressBar::new(BAR_STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
        let advice = format!(
            "to shorten it, lower {shortcuts}{}",
            if device.is_cuda() { "" } else { ", or use a GPU" }
        );
        Self { bar, advice, announced: false, shown: Instant::now() }
    }

    /// `left` is the least and the most time left, once they are known.
    fn show(&mut self, fraction: f64, left: Option<(Duration, Duration)>, text: impl FnOnce() -> String) {
        if let (false, Some((least, most))) = (self.announced, left) {
            self.announced = true;
            self.bar.suspend(|| forecast(least, most, &self.advice).into_iter().for_each(console::note));
        }
        if self.shown.elapsed() >= if self.bar.is_hidden() { LINE_INTERVAL } else { BAR_INTERVAL } {
            self.shown = Instant::now();
            if self.bar.is_hidden() {
                console::note(text());
            } else {
                self.bar.set_position((fraction * BAR_STEPS as f64) as u64);
                self.bar.set_message(text());
            }
        }
    }
}

/// Reports training on standard error. `shortcuts` names the options that shorten the work.
pub fn observer(device: &Device, shortcuts: &str) -> impl FnMut(&Status) -> ControlFlow<()> + use<> {
    let mut meter = Meter::new(device, shortcuts);
    move |status| {
        meter.show(status.fraction, status.least_time_left.zip(status.time_left), || status.to_string());
        ControlFlow::Continue(())
    }
}

/// The same for work that goes at a steady pace, and reports the fraction that it has done.
pub fn steady(device: &Device, shortcuts: &str) -> impl FnMut(f64) -> ControlFlow<()> + use<> {
    let (mut meter, mut first) = (Meter::new(device, shortcuts), None);
    move |fraction| {
        // The first report comes after kernels have been compiled.
        let (start, done_before) = *first.get_or_insert((Instant::now(), fraction));
        let seconds = start.elapsed().as_secs_f64() * (1.0 - fraction) / (fraction - done_before);
        let left = Duration::try_from_secs_f64(seconds).ok().filter(|_| start.elapsed() >= PACE_KNOWN);
        meter.show(fraction, left.zip(left), || {
            let left = left.map(|left| format!(", about {} left", HumanDuration(left)));
            format!("{} done{}", console::percent(fraction), left.unwrap_or_default())
        });
        ControlFlow::Continue(())
    }
}

fn forecast(least: Duration, most: Duration, advice: &str) -> Option<String> {
    let time = match [least, most].map(|time| HumanDuration(time).to_string()) {
        [least, most] if least == most => format!("this will take about {most}"),
        [least, most] => format!("this will take from about {least} to {most}, as runs may stop early"),
    };
    (most >= WORTH_ANNOUNCING)
        .then(|| if most >= WORTH_SHORTENING { format!("{time}\n{advice}") } else { time })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forecast_grows_with_the_work() {
        let say =
            |least, most| forecast(Duration::from_secs(least), Duration::from_secs(most), "lower --epochs");
        assert_eq!(say(1, 5), None);
        assert_eq!(say(600, 600).unwrap(), "this will take about 10 minutes");
        assert_eq!(
            say(600, 3 * 3600).unwrap(),
            "this will take from about 10 minutes to 3 hours, as runs may stop early\nlower --epochs"
        );
    }
}
