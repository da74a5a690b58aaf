//! Which of a tape's stages and passes share a launch.

use super::chain::Block;
use super::{Call, Context, Functor, Room, SetStage};
use crate::Result;
use crate::device::Knob;
use crate::ops::plan::SPAN_ROWS;
use crate::ops::work::{Chain, Pass, Work};
use crate::ops::{Rows, Var};

/// Bounds the time to compile a chain that holds attention.
const MAX_SET_CHAIN: usize = 16;

/// A pass, or one stage of a chain.
#[derive(Clone, Copy)]
enum Step<'a> {
    Stage(&'a Chain, usize),
    Pass(&'a dyn Pass),
}

impl<'a> Step<'a> {
    fn set_stage(self) -> Option<&'a dyn SetStage> {
        if let Self::Pass(pass) = self { pass.within_sets() } else { None }
    }

    fn norm_width(self) -> Option<usize> {
        if let Self::Stage(chain, index) = self { chain.stages[index].norm_width() } else { None }
    }

    fn takes_set_tiles(self) -> bool {
        match self {
            Self::Stage(chain, index) => chain.rows == Rows::Tokens && !chain.pinned[index],
            Self::Pass(_) => self.set_stage().is_some(),
        }
    }

    /// With its tensors; absent for a pass that cannot be a stage.
    fn as_stage(self, context: &Context) -> Option<(Functor, Vec<Var>)> {
        match self {
            Self::Stage(chain, index) => {
                Some((chain.stages[index].lower(context), chain.stages[index].tensors()))
            }
            Self::Pass(pass) => pass.within_sets().map(|own| {
                (own.stage(context).needing(Room::BytesPerWarp(own.warp_bytes())), pass.tensors())
            }),
        }
    }
}

enum Group<'a> {
    Pass(&'a dyn Pass),
    Chain(Block, Vec<Step<'a>>),
    /// Stages with attention among them, on tiles that are cut between sets.
    SetChain(Block, Vec<Step<'a>>),
}

/// Some work, grouped into launches.
pub(crate) struct Launches<'a>(Vec<Group<'a>>);

impl<'a> Launches<'a> {
    /// Reads no address of `context`.
    pub fn new(work: &'a [Work], context: &Context) -> Self {
        let mut steps = Vec::new();
        for work in work {
            match work {
                Work::Chain(chain) => {
                    let launched = (0..chain.stages.len()).filter(|&index| chain.stages[index].is_launched());
                    steps.extend(launched.map(|index| Step::Stage(chain, index)));
                }
                Work::Pass(pass) => steps.push(Step::Pass(&**pass)),
            }
        }
        let (mut groups, mut rest) = (Vec::new(), &steps[..]);
        let mut open_chain: Option<&Chain> = None;
        while let [step, later @ ..] = rest {
            if let Some((block, len)) = set_chain(rest, context) {
                groups.push(Group::SetChain(block, rest[..len].to_vec()));
                (rest, open_chain) = (&rest[len..], None);
                continue;
            }
            match (*step, groups.last_mut()) {
                (Step::Pass(pass), _) => groups.push(Group::Pass(pass)),
                (Step::Stage(chain, _), Some(Group::Chain(_, steps)))
                    if open_chain.is_some_and(|open| std::ptr::eq(open, chain)) =>
                {
                    steps.push(*step)
                }
                (Step::Stage(chain, _), _) => {
                    groups.push(Group::Chain(Block::new(chain.rows, chain.norm_width, context), vec![*step]));
                    open_chain = Some(chain);
                }
            }
            rest = later;
        }
        Self(groups)
    }

    pub fn need_set_tiles(&self) -> bool {
        self.0.iter().any(|group| matches!(group, Group::SetChain(..)))
    }

    pub fn need_spans(&self) -> bool {
        self.need_set_tiles()
            || self.0.iter().any(|group| matches!(group, Group::Pass(pass) if pass.needs_spans()))
    }

    pub fn lower(&self, context: &mut Context) -> Result<Vec<Call>> {
        let stages = |steps: &[Step], context: &Context| {
            steps.iter().filter_map(|step| step.as_stage(context)).collect()
        };
        let mut calls = Vec::new();
        for group in &self.0 {
            match group {
                Group::Pass(pass) => calls.extend(pass.lower(context)?),
                Group::Chain(block, steps) => calls.push(block.chain(stages(steps, context), context)),
                Group::SetChain(block, steps) => {
                    let launch = block.set_chain(stages(steps, context), context);
                    // The stages that long sets have yet to run, and all of them for the short sets.
                    let mut masks = [0, u64::MAX];
                    let short_spans = std::mem::take(&mut context.capacity.spans[0]);
                    for index in 0..=steps.len() {
                        if let Some(Step::Stage(..)) = steps.get(index) {
                            masks[0] |= 1 << index;
                            continue;
                        }
                        calls.extend((masks != [0; 2]).then(|| launch(masks)));
                        masks = [0; 2];
                        if let Some(Step::Pass(pass)) = steps.get(index) {
                            calls.extend(pass.lower(context)?);
                        }
                    }
                    context.capacity.spans[0] = short_spans;
                }
            }
        }
        calls.retain(|call| !call.blocks.contains(&0));
        Ok(calls)
    }
}

/// The block and the length of the chain with attention that starts `steps`, if one is worthwhile. It
/// saves trips to memory, and wastes the rows that whole sets leave free in a tile.
fn set_chain(steps: &[Step], context: &Context) -> Option<(Block, usize)> {
    let extent = context.tuned_for;
    let is_mostly_short = extent.spans[0].saturating_mul(2 * SPAN_ROWS[0]) >= extent.rows(Rows::Tokens);
    let steps = || steps.iter().take(MAX_SET_CHAIN).take_while(|step| step.takes_set_tiles());
    let width = steps().find_map(|step| step.norm_width())?;
    let steps = || steps().take_while(|step| step.norm_width().is_none_or(|own| own == width));
    let warp_bytes = steps().filter_map(|step| step.set_stage()).map(SetStage::warp_bytes).max()?;
    let block = Block::new(Rows::Tokens, Some(width), context);
    (is_mostly_short && context.tuning.get(Knob::AttentionInChains) > 0 && block.holds_sets(warp_bytes))
        .then(|| (block, steps().count()))
}
