//! Persistence of the alpha complex of points in the plane.

use spade::{DelaunayTriangulation, Point2, Triangulation};

use super::components::Components;
use crate::diagram::Diagrams;
use crate::diagram::set::Points;
use crate::{Error, Result};

/// A hole whose squared radii are closer than this, relatively, is a right triangle's rounding.
const ROUNDING: f64 = 16.0 * f64::EPSILON;

pub(in crate::diagram) const ORIGIN: &str = "planar clouds: alpha persistence, as radii";

/// A set of `count` results of [`alpha_persistence`], computed on all cores.
pub(in crate::diagram) fn diagrams(
    count: usize,
    diagram: &(dyn Fn(usize) -> Result<Points> + Sync),
    progress: &(dyn Fn() + Sync),
) -> Result<Diagrams> {
    Diagrams::compute(count, diagram, progress)?.with_origin(ORIGIN).with_channel_names(["H0", "H1"])
}

/// The finite points of H0 (channel 0) and H1 (channel 1), as `(channel, birth, death)`.
///
/// Births and deaths are radii; GUDHI's are their squares. Pairs of zero lifetime are left out.
/// Points may coincide or lie on a line.
///
/// ```
/// let square = [[0.0, 0.0], [2.0, 0.0], [2.0, 2.0], [0.0, 2.0]];
/// let points = ppe::diagram::alpha_persistence(&square)?;
/// let (_, birth, death) = points.into_iter().find(|&(channel, ..)| channel == 1).unwrap();
/// assert!(birth == 1.0 && (death - 2_f64.sqrt()).abs() < 1e-12);
/// # Ok::<(), ppe::Error>(())
/// ```
pub fn alpha_persistence(cloud: &[[f64; 2]]) -> Result<Vec<(u16, f64, f64)>> {
    let vertices = cloud.iter().map(|&point| spade::mitigate_underflow(point.into())).collect();
    let mesh = DelaunayTriangulation::<Point2<f64>>::bulk_load(vertices).map_err(|_| {
        let index = cloud.iter().position(|point| !point.iter().all(|x| x.abs() <= spade::MAX_ALLOWED_VALUE));
        let index = index.unwrap_or_default();
        Error::input(format!("point {index} (counting from 0) is {:?}", cloud[index]))
            .help("coordinates must be finite and at most 1e60 in size")
    })?;

    // Squared radii are not negative, so their bits sort as they do.
    let mut edges: Vec<_> =
        mesh.undirected_edges().map(|edge| ((edge.length_2() / 4.0).to_bits(), edge.fix())).collect();
    edges.sort_unstable_by_key(|&(bits, _)| bits);
    let edges = edges
        .into_iter()
        .map(|(bits, edge)| (f64::from_bits(bits), mesh.undirected_edge(edge).as_directed()));

    let mut points = Vec::with_capacity(2 * cloud.len());
    let mut clusters = Components::new(mesh.num_vertices());
    for (value, edge) in edges.clone() {
        if clusters.join(edge.from().index(), edge.to().index(), |a, b| a < b).is_some() {
            points.push((0, 0.0, value.sqrt()));
        }
    }

    // A hole is a component of the complement, so H1 is H0 of the faces, run backwards. The outer
    // face never fills. An obtuse triangle enters together with its longest edge and so belongs to
    // the hole across it: its own circumradius, which rounding can ruin, is never needed.
    let mut fills = vec![f64::INFINITY; mesh.num_all_faces()];
    let mut obtuse = Vec::new();
    for face in mesh.inner_faces() {
        let (side, fill, is_obtuse) =
            longest_side(face.adjacent_edges().map(|edge| edge.from().position().into()));
        fills[face.index()] = fill;
        obtuse.extend(is_obtuse.then(|| (face.index(), face.adjacent_edges()[side].rev().face().index())));
    }
    let fills_later = |a: usize, b: usize| fills[a] > fills[b];
    let mut holes = Components::new(fills.len());
    for (face, across) in obtuse {
        holes.join(face, across, fills_later);
    }
    for (value, edge) in edges.rev() {
        let hole = holes.join(edge.face().index(), edge.rev().face().index(), fills_later);
        if let Some(fill) = hole.map(|hole| fills[hole]).filter(|fill| fill - value > ROUNDING * fill) {
            points.push((1, value.sqrt(), fill.sqrt()));
        }
    }
    Ok(points)
}

/// For a triangle whose side `i` runs from corner `i` to the next: its longest side, the squared
/// radius of its smallest enclosing circle, and whether it is obtuse.
fn longest_side(corners: [[f64; 2]; 3]) -> (usize, f64, bool) {
    let dot = |u: [f64; 2], v: [f64; 2]| u[0] * v[0] + u[1] * v[1];
    let sides = [0, 1, 2].map(|i| [0, 1].map(|axis| corners[(i + 1) % 3][axis] - corners[i][axis]));
    // A needle's two long sides may round to one length; the angles opposite still tell them apart.
    let openings = [0, 1, 2].map(|i| dot(sides[(i + 1) % 3], sides[(i + 2) % 3]));
    let longest = (1..3).fold(0, |best, i| if openings[i] > openings[best] { i } else { best });
    let [side, u, v] = [0, 1, 2].map(|step| sides[(longest + step) % 3]);
    let is_obtuse = openings[longest] > 0.0;
    // An acute triangle's widest angle is at least 60 degrees, so this never divides by little.
    let sine_squared =
        if is_obtuse { 1.0 } else { 1.0 - openings[longest].powi(2) / (dot(u, u) * dot(v, v)) };
    (longest, dot(side, side) / (4.0 * sine_squared), is_obtuse)
}
