//! A tensor's places in the flat weights, as spans that the CPU moves a vector at a time.

use std::cell::Cell;

use fearless_simd::prelude::*;

use crate::ops::cpu::{LANES, Lanes, Vector, load, store, vectorised};

/// Neighbouring values of a tensor that fill neighbouring places.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Span {
    first_place: usize,
    len: usize,
    /// Whether its two halves take the places in turn, as cosines and sines do. Each is then whole vectors.
    is_zipped: bool,
}

impl Span {
    /// The spans of a tensor whose values have these `places`, in order.
    pub fn all(mut places: &[u32]) -> Vec<Self> {
        let mut spans = Vec::new();
        while let Some(&first) = places.first() {
            let count = |places: &[u32], first: u32, step: usize| {
                places.iter().zip((first..).step_by(step)).take_while(|(own, wanted)| *own == wanted).count()
            };
            let half = count(&places[..places.len() / 2], first, 2);
            let is_zipped =
                half > 0 && half % LANES == 0 && count(&places[half..2 * half], first + 1, 2) == half;
            let len = if is_zipped { 2 * half } else { count(places, first, 1) };
            // Other places that are two apart go one by one, and are not counted again.
            let singles = if is_zipped || len > 1 { 1 } else { half.saturating_sub(1).max(1) };
            spans.extend(places[..singles].iter().map(|&own| Self {
                first_place: own as usize,
                len,
                is_zipped,
            }));
            places = &places[singles * len..];
        }
        spans
    }

    /// Copies a tensor, or else zeros, to its places.
    pub fn write(spans: &[Self], values: Option<&[f32]>, flat: &[Cell<f32>]) {
        let Some(mut values) = values else {
            return spans.iter().flat_map(|span| span.of(flat)).for_each(|cell| cell.set(0.0));
        };
        vectorised!(|simd| for span in spans {
            let own;
            (own, values) = values.split_at(span.len);
            if !span.is_zipped {
                span.of(flat).iter().zip(own).for_each(|(cell, &value)| cell.set(value));
                continue;
            }
            let (firsts, seconds) = own.as_chunks().0.split_at(span.len / 2 / LANES);
            for ([low, high], (&first, &second)) in span.pairs(flat).iter().zip(firsts.iter().zip(seconds)) {
                let zipped = Vector::load_array(simd, first).interleave(Vector::load_array(simd, second));
                store(low, zipped.0);
                store(high, zipped.1);
            }
        });
    }

    /// The reverse of [`Self::write`].
    pub fn read(spans: &[Self], flat: &[Cell<f32>], mut values: &mut [f32]) {
        vectorised!(|simd| for span in spans {
            let own;
            (own, values) = values.split_at_mut(span.len);
            if !span.is_zipped {
                own.iter_mut().zip(span.of(flat)).for_each(|(value, cell)| *value = cell.get());
                continue;
            }
            let (firsts, seconds) = own.as_chunks_mut().0.split_at_mut(span.len / 2 / LANES);
            for ([low, high], (first, second)) in span.pairs(flat).iter().zip(firsts.iter_mut().zip(seconds))
            {
                let halves = load(simd, low).deinterleave(load(simd, high));
                (*first, *second) = (halves.0.to_array(), halves.1.to_array());
            }
        });
    }

    #[inline(always)]
    fn of(self, flat: &[Cell<f32>]) -> &[Cell<f32>] {
        &flat[self.first_place..][..self.len]
    }

    #[inline(always)]
    fn pairs(self, flat: &[Cell<f32>]) -> &[[Lanes; 2]] {
        self.of(flat).as_chunks().0.as_chunks().0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_reaches_its_place_and_comes_back() {
        let zipped = |first: u32, half: u32| (0..2 * half).map(move |at| first + 2 * (at % half) + at / half);
        let places: Vec<u32> = zipped(3, 32)
            .chain(70..90)
            .chain(zipped(100, 5))
            .chain([199, 0])
            .chain(zipped(120, 16))
            .collect();
        let spans = Span::all(&places);
        assert_eq!(
            spans.iter().filter(|span| span.is_zipped).map(|span| span.len).collect::<Vec<_>>(),
            [64, 32]
        );
        let (values, flat) =
            (Vec::from_iter(places.iter().map(|&place| place as f32)), vec![Cell::new(-1.0); 200]);
        Span::write(&spans, Some(&values), &flat);
        for (cell, place) in flat.iter().zip(0..) {
            assert_eq!(cell.get(), if places.contains(&place) { place as f32 } else { -1.0 });
        }
        let mut back = vec![f32::NAN; places.len()];
        Span::read(&spans, &flat, &mut back);
        assert_eq!(back, values);
        Span::write(&spans, None, &flat);
        assert!(places.iter().all(|&place| flat[place as usize].get() == 0.0));
    }
}
