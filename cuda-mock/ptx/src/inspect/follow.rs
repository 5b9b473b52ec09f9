//! Goes along with a block, and tells each tool of the instructions that its threads start and end.

use super::cues::{Cue, Cues};
use super::non_finite::Marks;
use super::statement::{Base, Statement};
use super::value::{Source, Value, low};
use super::{Answers, Inspector, Questions, trace, watch};
use crate::exec::{
    Block, Environment, Flow, Follower, Lane, Mask, Outcome, Party, Stop, WARP, bits, window,
};
use crate::ir::{Class, Effect, Inst, Location, Slot};
use crate::{Launch, Site, Space};

/// What is known of a block that is under way.
pub(super) struct Progress {
    skips: Vec<Skip>,
    /// The threads that passed the guard of the instruction that they last started.
    passing: Mask,
    marks: Marks,
}

/// Threads that will get to an operation without passing all the cues before it.
struct Skip {
    threads: Mask,
    frame: usize,
    pc: u32,
    first_cue: usize,
}

/// Some threads at the start or the end of an instruction.
pub(super) struct Moment<'a> {
    pub function: usize,
    pub statement: &'a Statement,
    pub cue: &'a Cue,
    pub threads: Mask,
    /// Those of them that pass its guard.
    pub passing: Mask,
}

impl Moment<'_> {
    /// An input at the start, or an output at the end, unless the running code does without it.
    pub(super) fn value(&self, block: &Block, index: usize, lane: usize) -> Option<u64> {
        let Value { source, format, .. } = self.described(index);
        match (source, self.cue.values[index]) {
            (Source::Literal(bits), _) => Some(bits),
            (_, Inst::NO_SOURCE) => None,
            (_, slot) => Some(low(block.lane(slot, lane), format.bits())),
        }
    }

    /// The same for all lanes of the running warps. Says whether there is such a value.
    pub(super) fn values(&self, block: &mut Block, index: usize, lanes: &mut [u64]) -> bool {
        fn copy<T: Lane>(block: &mut Block, slot: Slot, size: u32, lanes: &mut [u64]) {
            let (rows, lanes) = (block.rows::<T>(slot, 0), lanes.as_chunks_mut::<WARP>().0);
            for warp in bits(block.active_warps) {
                lanes[warp] = rows.row(warp).map(|lane| low(lane.bits(), size));
            }
        }
        let Value { source, format, .. } = self.described(index);
        match (source, self.cue.values[index]) {
            (Source::Literal(bits), _) => lanes.fill(bits),
            (_, Inst::NO_SOURCE) => return false,
            (_, slot) => match block.value(slot).class {
                Class::Word => copy::<u32>(block, slot, format.bits(), lanes),
                Class::Wide => copy::<u64>(block, slot, format.bits(), lanes),
                Class::Pred => {
                    (self.threads.lanes()).for_each(|it| lanes[it] = block.lane(slot, it))
                }
            },
        }
        true
    }

    fn described(&self, index: usize) -> Value {
        match self.cue.is_start {
            true => self.statement.inputs[index],
            false => self.statement.outputs[index],
        }
    }

    /// Where a pointer leads, at the start.
    pub(super) fn address(
        &self,
        block: &Block,
        index: usize,
        lane: usize,
        launch: &Launch,
    ) -> Option<(Space, u64)> {
        let pointer = self.statement.pointers.get(index)?;
        let base = match (pointer.base, self.cue.bases[index]) {
            (Base::Register(_), Inst::NO_SOURCE) => return None,
            (Base::Register(_), slot) => block.lane(slot, lane),
            (Base::Symbol(symbol), _) => block.address_of(symbol, launch),
            (Base::Frame, _) => block.frames[block.frame].base.into(),
            (Base::Zero, _) => 0,
        };
        let address = base.wrapping_add(pointer.offset);
        Some(match pointer.space {
            None => window::resolve(address),
            Some(space @ (Space::Global | Space::Const)) => (space, address),
            Some(space) => (space, low(address, 32)),
        })
    }
}

/// A thread of the running block, at an instruction that may have no operation left.
pub(super) fn site(party: Party, location: Location, launch: &Launch) -> Site {
    let function = &launch.module.functions[party.code_address.function as usize];
    Site {
        ptx_line: location.ptx_line,
        source: launch.module.lines[function.source].user_line(location),
        ..party.site(launch)
    }
}

struct Escort<'a> {
    questions: &'a Questions,
    answers: &'a mut Answers,
    progress: &'a mut Progress,
    traced_lane: Option<usize>,
}

impl Inspector {
    /// In place of [`Block::run`].
    #[cold]
    pub(crate) fn run(
        &self,
        block: &mut Block,
        slice: u64,
        env: &mut Environment<'_>,
    ) -> Option<Outcome> {
        let (mut answers, number) = (self.answers(), block.number(env.launch));
        let mut progress = (answers.suspended.remove(&number)).unwrap_or_else(|| Progress {
            skips: Vec::new(),
            passing: Mask::NONE,
            marks: Marks::default(),
        });
        let mut escort = Escort {
            questions: &self.questions,
            answers: &mut answers,
            progress: &mut progress,
            traced_lane: (self.questions.traced).and_then(|it| trace::lane(it, block, env.launch)),
        };
        let outcome = block.run_followed(slice, env, &mut escort);
        if !matches!(outcome, Some(Outcome::Finished | Outcome::Failed(_))) {
            answers.suspended.insert(number, progress);
        }
        outcome
    }
}

impl Follower for Escort<'_> {
    fn dispatch(&mut self, block: &mut Block, inst: &Inst, env: &mut Environment<'_>) -> Flow {
        let (launch, questions) = (env.launch, self.questions);
        let (frame, pc, active) = (block.frame, block.pc, block.active);
        let function = block.frames[frame].function;
        let code = launch.module.functions[function].code(block.avx2);
        let wants_cues =
            questions.non_finite.is_some() || questions.counts_runs || self.traced_lane.is_some();
        let cues = code.cues.as_deref().filter(|_| wants_cues);
        if let Some(cues) = cues {
            self.arrive(block, function, cues, env);
        }
        let step = watch::dispatch(
            &questions.watched,
            &mut self.answers.writes,
            block,
            inst,
            env,
        );
        let Some(cues) = cues else { return step };

        let mut skip = |threads: Mask, pc: u32, first_cue: Option<&usize>| {
            if let Some(&first_cue) = first_cue.filter(|&&first| first > cues.before(pc).start) {
                self.progress.skips.push(Skip {
                    threads,
                    frame,
                    pc,
                    first_cue,
                });
            }
        };
        match (step, inst.effect) {
            (Err(Stop::Jump), _) => skip(active, inst.immediate as u32, cues.landings(pc).first()),
            (Err(Stop::Diverge), _) => skip(
                block.taken,
                inst.immediate as u32,
                cues.landings(pc).first(),
            ),
            (Err(Stop::Parked), Effect::Switch) => {
                let (mut rest, table) = (active, &code.tables[inst.immediate as usize]);
                while let Some((way, threads)) = block.take_alike(&mut rest, inst.sources[0]) {
                    let way = way as usize;
                    skip(threads, table[way], cues.landings(pc).get(way));
                }
            }
            (Ok(()) | Err(Stop::Fault), _) | (_, Effect::Leaves) => {}
            // They may run this operation again.
            _ => skip(active, pc, Some(&cues.before(pc).end)),
        }
        step
    }
}

impl Escort<'_> {
    /// Takes the running threads past the cues before their operation.
    fn arrive(
        &mut self,
        block: &mut Block,
        function: usize,
        cues: &Cues,
        env: &mut Environment<'_>,
    ) {
        let (launch, active, place) = (env.launch, block.active, (block.frame, block.pc));
        let Some(listing) = &launch.module.functions[function].listing else {
            return;
        };
        for index in cues.before(block.pc) {
            let skips = self.progress.skips.iter();
            let skips =
                skips.filter(|skip| (skip.frame, skip.pc) == place && index < skip.first_cue);
            let threads = skips.fold(active, |rest, skip| rest.without(&skip.threads));
            if threads.is_empty() {
                continue;
            }
            let cue = &cues.all[index];
            let statement = &listing.statements[cue.statement];
            if cue.is_start {
                let passing = match statement.guard.filter(|_| cue.guard != Inst::NO_SOURCE) {
                    Some((_, negated)) => block.predicate(cue.guard).inverted_if(negated),
                    None => Mask::ALL,
                };
                let others = self.progress.passing.without(&threads);
                self.progress.passing = others.or(&passing.and(&threads));
            }
            let moment = Moment {
                function,
                statement,
                cue,
                threads,
                passing: self.progress.passing.and(&threads),
            };
            self.tell(block, &moment, env);
        }
        self.progress.skips.retain_mut(|skip| {
            skip.threads = skip.threads.without(&active);
            !skip.threads.is_empty()
        });
    }

    fn tell(&mut self, block: &mut Block, moment: &Moment<'_>, env: &mut Environment<'_>) {
        let (questions, answers) = (self.questions, &mut *self.answers);
        if questions.counts_runs && moment.cue.is_start {
            (answers.tally).count(block, moment, questions.counts_traffic, env.launch);
        }
        if let Some(lane) = self.traced_lane.filter(|&it| moment.threads.contains(it)) {
            answers.trace.follow(block, moment, lane, env.launch);
        }
        if let Some(reach) = questions.non_finite {
            (self.progress.marks).follow(&mut answers.non_finite, reach, block, moment, env);
        }
    }
}
