//! Signs that data which was read without fault is not what the user meant.

use super::Reading;

/// Fewer points than this split evenly by chance.
const FEWEST_CLOUD_POINTS: usize = 8;

pub(super) fn about(reading: &Reading) -> Vec<String> {
    let (diagrams, mut doubts) = (&reading.diagrams, Vec::new());
    let points = diagrams.points();
    let under = points.iter().filter(|[birth, death]| death < birth).count();
    let share = under as f64 / points.len() as f64;
    let has_channels =
        diagrams.channel_names().is_some() || diagrams.channels().iter().any(|&channel| channel > 0);
    if under > 0 && points.iter().all(|&[birth, death]| birth >= 0.0 && (death >= birth || death == -1.0)) {
        doubts.push(format!(
            "{under} point(s) die at -1 and were kept as they are; if that means never, pass --essential -1"
        ));
    } else if !has_channels
        && points.len() >= FEWEST_CLOUD_POINTS
        && (0.25..=0.75).contains(&share)
        && points.iter().all(|[_, death]| death.is_finite())
    {
        doubts.push(format!(
            "{:.0}% of the points lie under the diagonal, so these may be point clouds, not diagrams; if so, compute their diagrams with `ppe diagrams clouds`",
            100.0 * share
        ));
    }
    if diagrams.len() >= FEWEST_CLOUD_POINTS
        && diagrams.ids().is_some()
        && diagrams.iter().all(|diagram| diagram.len() == 1)
    {
        doubts.push("every diagram has one point; if the id column numbers the points, leave it out with --columns _=NAME".into());
    }
    doubts
}
