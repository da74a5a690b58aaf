//! Persistence of a height function on a graph's nodes.

use super::components::Components;

/// A graph with its nodes renumbered from lowest to highest.
pub(super) struct Sweep {
    heights: Vec<f64>,
    /// Each is `[higher, lower]`, in the order in which a rising level meets them.
    edges: Vec<[usize; 2]>,
}

impl Sweep {
    pub fn new(heights: &[f64], edges: &[[u32; 2]]) -> Self {
        let mut order: Vec<_> = (0..heights.len()).collect();
        order.sort_by(|&a, &b| heights[a].total_cmp(&heights[b]));
        let mut ranks = vec![0; order.len()];
        order.iter().enumerate().for_each(|(rank, &node)| ranks[node] = rank);
        let ranked = edges.iter().map(|edge| edge.map(|node| ranks[node as usize]));
        let mut edges: Vec<_> = ranked.map(|[a, b]| [a.max(b), a.min(b)]).collect();
        edges.sort_unstable();
        Self { heights: order.into_iter().map(|node| heights[node]).collect(), edges }
    }

    /// Ord0: components of the sublevel sets that merge into an elder one.
    pub fn rising_merges(&self, mut pair: impl FnMut(f64, f64)) {
        let mut components = Components::new(self.heights.len());
        for &[higher, lower] in &self.edges {
            if let Some(bottom) = components.join(higher, lower, |a, b| a < b) {
                pair(self.heights[bottom], self.heights[higher]);
            }
        }
    }

    /// Rel1: the same for the superlevel sets, so that birth is at least death.
    pub fn falling_merges(&self, mut pair: impl FnMut(f64, f64)) {
        let mut edges = self.edges.clone();
        edges.sort_unstable_by_key(|&[higher, lower]| (lower, higher));
        let mut components = Components::new(self.heights.len());
        for [higher, lower] in edges.into_iter().rev() {
            if let Some(top) = components.join(higher, lower, |a, b| a > b) {
                pair(self.heights[top], self.heights[lower]);
            }
        }
    }

    /// Ext0: the bottom and top of each component.
    pub fn components(&self, mut pair: impl FnMut(f64, f64)) {
        let mut components = Components::new(self.heights.len());
        for &[higher, lower] in &self.edges {
            components.join(higher, lower, |a, b| a < b);
        }
        let mut tops = vec![None; self.heights.len()];
        for (node, &height) in self.heights.iter().enumerate() {
            tops[components.eldest(node)] = Some(height);
        }
        for (&bottom, top) in self.heights.iter().zip(tops) {
            top.into_iter().for_each(|top| pair(bottom, top));
        }
    }

    /// Ext1: the top and bottom of each independent cycle.
    ///
    /// While the level rises, this keeps the spanning forest whose edges reach least far down. An
    /// edge that closes a cycle in it replaces an edge at that cycle's lowest node.
    pub fn cycles(&self, mut pair: impl FnMut(f64, f64)) {
        let mut parents: Vec<Option<usize>> = vec![None; self.heights.len()];
        for &[higher, lower] in &self.edges {
            make_root(&mut parents, higher);
            let (mut root, mut lowest) = (lower, lower);
            while let Some(parent) = parents[root] {
                root = parent;
                lowest = lowest.min(parent);
            }
            if root == higher {
                pair(self.heights[higher], self.heights[lowest]);
                parents[lowest] = None;
            }
            parents[higher] = Some(lower);
        }
    }
}

fn make_root(parents: &mut [Option<usize>], node: usize) {
    let (mut current, mut previous) = (Some(node), None);
    while let Some(node) = current {
        current = std::mem::replace(&mut parents[node], previous);
        previous = Some(node);
    }
}
