//! Attention over a ragged batch: the rows of several sequences, each with a cache of its own.
//!
//! Keys and values are stored in the order that the products read them, so nothing is repacked.

use std::ops::Range;

use rten_simd::{
    Isa, SimdOp,
    ops::{BitOps, NumOps},
};

use super::{Matrix, for_count, softmax};

/// The positions in a block of keys, and the dimensions in a strip of values.
const LINE: usize = 32;
/// The queries that share one pass over a head's cache.
const TILE: usize = 8;

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Line([f32; LINE]);

#[derive(Clone)]
struct Head {
    /// For each block of positions, a line for each dimension.
    keys: Vec<Line>,
    /// For each strip of dimensions, a line for each position.
    values: Vec<Vec<Line>>,
}

/// One attention layer's cache.
#[derive(Clone)]
pub struct KeyValues {
    heads: Vec<Head>,
    head_dim: usize,
    /// The stored positions that count. Those before it fill up the first block.
    live: Range<usize>,
}

/// One sequence's rows in a batch, which follow those of the sequence before.
pub struct Span<'a> {
    pub cache: &'a mut KeyValues,
    pub rows: usize,
}

/// Whose scores a bias is given.
pub struct Query {
    pub head: usize,
    /// How many rows of its span come after this one.
    pub from_end: usize,
}

pub fn unbiased(_: Query, _: &mut [f32]) {}

/// The bias under which the newest positions each see themselves and what came before, as far as a `window` reaches.
pub fn causal(window: Option<usize>) -> impl Fn(Query, &mut [f32]) + Sync {
    move |query, scores| {
        let seen = scores.len() - query.from_end;
        scores[..window.map_or(0, |window| seen.saturating_sub(window))].fill(f32::NEG_INFINITY);
        scores[seen..].fill(f32::NEG_INFINITY);
    }
}

impl KeyValues {
    pub fn new(heads: usize, head_dim: usize) -> Self {
        let head = Head { keys: Vec::new(), values: vec![Vec::new(); head_dim.div_ceil(LINE)] };
        Self { heads: vec![head; heads], head_dim, live: 0..0 }
    }

    pub fn positions(&self) -> usize {
        self.live.len()
    }

    /// Drops the positions outside this range.
    pub fn keep(&mut self, positions: Range<usize>) {
        let (start, end) = (self.live.start + positions.start, self.live.end.min(self.live.start + positions.end));
        let dropped = start / LINE * LINE;
        for Head { keys, values } in &mut self.heads {
            keys.drain(..dropped / LINE * self.head_dim);
            for strip in values {
                strip.truncate(end);
                strip.drain(..dropped);
            }
        }
        self.live = start - dropped..end - dropped;
    }

    /// Appends the keys and values with which `row` ends.
    fn push(&mut self, row: &[f32]) {
        let (dim, at, width) = (self.head_dim, self.live.end, self.heads.len() * self.head_dim);
        let (keys, values) = row[row.len() - 2 * width..].split_at(width);
        for ((head, key), value) in self.heads.iter_mut().zip(keys.chunks_exact(dim)).zip(values.chunks_exact(dim)) {
            head.keys.resize((at / LINE + 1) * dim, Line::default());
            head.keys[at / LINE * dim..].iter_mut().zip(key).for_each(|(line, x)| line.0[at % LINE] = *x);
            for (strip, part) in head.values.iter_mut().zip(value.chunks(LINE)) {
                strip.push_mut(Line::default()).0[..part.len()].copy_from_slice(part);
            }
        }
        self.live.end += 1;
    }

    /// Mixes one head's values for up to [`TILE`] queries. `adjust` gets each query's scores, and
    /// `put` each part of its result, with the dimension at which that starts.
    fn mix(
        &self,
        head: usize,
        queries: &[&[f32]],
        scores: &mut Vec<f32>,
        adjust: impl Fn(usize, &mut [f32]),
        mut put: impl FnMut(usize, usize, &[f32]),
    ) {
        let (Head { keys, values }, dim) = (&self.heads[head], self.head_dim);
        let (stored, scale) = (self.live.end.next_multiple_of(LINE), (dim as f32).sqrt().recip());
        scores.resize(queries.len() * stored, 0.0);
        for (block, keys) in keys.chunks_exact(dim).take(stored / LINE).enumerate() {
            Product { rows: queries, lines: keys, scale, out: &mut scores[block * LINE..], stride: stored }.dispatch();
        }
        let mut weights: [&[f32]; TILE] = Default::default();
        for (query, scores) in scores.chunks_exact_mut(stored).enumerate() {
            let scores = &mut scores[self.live.clone()];
            adjust(query, scores);
            softmax(scores);
            weights[query] = scores;
        }
        let (rows, mut mixed) = (&weights[..queries.len()], [0.0; TILE * LINE]);
        for (strip, first) in values.iter().zip((0..dim).step_by(LINE)) {
            Product { rows, lines: &strip[self.live.clone()], scale: 1.0, out: &mut mixed, stride: LINE }.dispatch();
            (0..rows.len()).for_each(|query| put(query, first, &mixed[query * LINE..][..LINE.min(dim - first)]));
        }
    }
}

/// Adds to each span's cache the keys and values with which its rows end.
pub fn remember(spans: &mut [Span], rows: &Matrix) {
    let mut rows = rows.rows();
    spans.iter_mut().for_each(|span| rows.by_ref().take(span.rows).for_each(|row| span.cache.push(row)));
}

/// Attends from the `heads` queries with which each row begins. Neighbouring heads share keys if
/// the caches have fewer.
pub fn attend(spans: &[Span], rows: &Matrix, heads: usize, bias: impl Fn(Query, &mut [f32]) + Sync) -> Matrix {
    let (dim, group) = (spans[0].cache.head_dim, heads / spans[0].cache.heads.len());
    let mut output = Matrix::zeros(rows.height(), heads * dim);
    output.fill_columns(group * dim, |output| {
        let (mut scores, start) = (Vec::new(), output.range.start);
        for shared in start / (group * dim)..output.range.end / (group * dim) {
            let mut end = 0;
            for span in spans {
                end += span.rows;
                for first in ((end - span.rows) * group..end * group).step_by(TILE) {
                    let place = |query: usize| ((first + query) / group, shared * group + (first + query) % group);
                    let count = TILE.min(end * group - first);
                    let queries: [_; TILE] = std::array::from_fn(|query| {
                        let (row, head) = place(query.min(count - 1));
                        &rows.row(row)[head * dim..][..dim]
                    });
                    let adjust = |query, scores: &mut [f32]| {
                        let (row, head) = place(query);
                        bias(Query { head, from_end: end - 1 - row }, scores);
                    };
                    span.cache.mix(shared, &queries[..count], &mut scores, adjust, |query, at, part| {
                        let (row, head) = place(query);
                        output.rows[row][head * dim + at - start..][..part.len()].copy_from_slice(part);
                    });
                }
            }
        }
    });
    output
}

/// For each of `rows`, the sum of `lines` weighted by it. The results lie `stride` apart in `out`.
struct Product<'a> {
    rows: &'a [&'a [f32]],
    lines: &'a [Line],
    scale: f32,
    out: &'a mut [f32],
    stride: usize,
}

impl SimdOp for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        // Two vectors for each row must fit the registers, of which AVX2 has 16.
        let tile = if isa.f32().len() == 8 { TILE / 2 } else { TILE };
        for (rows, out) in self.rows.chunks(tile).zip(self.out.chunks_mut(tile * self.stride)) {
            let part = Product { rows, out, ..self };
            for_count!(rows.len(), product(isa, part), 1 2 3 4 5 6 7 8);
        }
    }
}

#[inline(always)]
fn product<const ROWS: usize>(isa: impl Isa, Product { rows, lines, scale, out, stride }: Product) {
    let (ops, lanes) = (isa.f32(), isa.f32().len());
    let rows: [&[f32]; ROWS] = std::array::from_fn(|row| &rows[row][..lines.len()]);
    for first in (0..LINE).step_by(2 * lanes) {
        let mut sums = [[ops.zero(); 2]; ROWS];
        for at in 0..lines.len() {
            let [low, high] = ops.load_many(&lines[at].0[first..]);
            for row in 0..ROWS {
                let weight = ops.splat(rows[row][at]);
                sums[row] = [ops.mul_add(weight, low, sums[row][0]), ops.mul_add(weight, high, sums[row][1])];
            }
        }
        for (row, [low, high]) in sums.into_iter().enumerate() {
            ops.store(ops.mul(low, ops.splat(scale)), &mut out[row * stride + first..]);
            ops.store(ops.mul(high, ops.splat(scale)), &mut out[row * stride + first + lanes..]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One row's attention by the textbook, over the rows that it sees.
    fn reference(seen: &[Vec<f32>], (heads, shared, dim): (usize, usize, usize)) -> Vec<f32> {
        let head = |head: usize| {
            let key = (heads + head / (heads / shared)) * dim;
            let query = &seen[seen.len() - 1][head * dim..][..dim];
            let score = |row: &Vec<f32>| query.iter().zip(&row[key..]).map(|(q, k)| q * k).sum::<f32>();
            let weights: Vec<f32> = seen.iter().map(|row| (score(row) / (dim as f32).sqrt()).exp()).collect();
            let mixed = |at: usize| seen.iter().zip(&weights).map(|(row, w)| w * row[at]).sum::<f32>();
            (0..dim).map(|at| mixed(key + shared * dim + at) / weights.iter().sum::<f32>()).collect::<Vec<_>>()
        };
        (0..heads).flat_map(head).collect()
    }

    #[test]
    fn ragged_caches_that_are_cut_at_both_ends_match_the_textbook() {
        let mut rng = fastrand::Rng::with_seed(7);
        for shape @ (heads, shared, dim) in [(2, 2, 64), (6, 2, 12), (4, 1, 40)] {
            let width = (heads + 2 * shared) * dim;
            let mut calls = vec![(KeyValues::new(shared, dim), Vec::<Vec<f32>>::new()); 3];
            for _ in 0..12 {
                let (mut spans, mut rows, mut expected) = (Vec::new(), Matrix::zeros(0, width), Vec::new());
                for (cache, seen) in &mut calls {
                    let kept = rng.usize(..=seen.len() / 3)..seen.len() - rng.usize(..=seen.len() / 4);
                    cache.keep(kept.clone());
                    *seen = seen[kept].to_vec();
                    spans.push(Span { cache, rows: rng.usize(1..45) });
                    for _ in 0..spans[spans.len() - 1].rows {
                        rows.extend([&seen.push_mut((0..width).map(|_| rng.f32() * 2.0 - 1.0).collect())[..]]);
                        expected.extend(reference(seen, shape));
                    }
                }
                remember(&mut spans, &rows);
                let found = attend(&spans, &rows, heads, causal(None));
                assert!(found.values().iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-5));
            }
        }
    }
}
