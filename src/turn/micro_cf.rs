//! MicroCF's rules (SPX-AI), for the projection engine. The end of a turn and an interruption each
//! have a copy of one state machine, with constants of its own. Those were not published, so these
//! are ours.
//!
//! They read `v`, the detector's voice; `p`, the user's share of the next 0.6 s; and `a`, the
//! projection model's own estimate that the user is speaking.

use super::{Observation, Situation, floor::Sound, policy::Ruling};

/// A sound over the agent that is shorter than this is no backchannel.
const FEEDBACK_MS: u64 = 320;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Idle,
    Candidate,
    Active,
    Releasing,
}

#[derive(Clone, Copy, Debug)]
struct Constants {
    p_on: f32,
    a_on: f32,
    t_on_ms: f32,
    p_off: f32,
    a_off: f32,
    t_off_ms: f32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Machine {
    phase: Phase,
    /// How long the evidence for leaving `Idle` or `Active` has lasted.
    evidence_ms: f32,
}

impl Machine {
    fn is_on(&self) -> bool {
        matches!(self.phase, Phase::Active | Phase::Releasing)
    }

    fn tick(&mut self, constants: &Constants, (v, p, a): (bool, f32, f32), tick_ms: f32) {
        let (evidence, needed_ms, [stay, wait, go]) = if self.is_on() {
            let off = !v && p < constants.p_off && a < constants.a_off;
            (off, constants.t_off_ms, [Phase::Active, Phase::Releasing, Phase::Idle])
        } else {
            let on = v && p > constants.p_on && a > constants.a_on;
            (on, constants.t_on_ms, [Phase::Idle, Phase::Candidate, Phase::Active])
        };
        *self = match self.evidence_ms + tick_ms {
            _ if !evidence => Self { phase: stay, evidence_ms: 0.0 },
            evidence_ms if evidence_ms < needed_ms => Self { phase: wait, evidence_ms },
            _ => Self { phase: go, evidence_ms: 0.0 },
        };
    }
}

#[derive(Clone, Debug)]
pub struct MicroCf {
    eot: Constants,
    int: Constants,
    t_int_ms: f32,
    p_int: f32,
    eot_machine: Machine,
    int_machine: Machine,
    /// The unbroken run of `v`.
    run_ms: f32,
    /// When the latest sound was noticed, and whether the end of turn's machine has been active in it.
    sound_ms: Option<u64>,
    activated: bool,
}

impl Default for MicroCf {
    fn default() -> Self {
        Self {
            eot: Constants { p_on: 0.5, a_on: 0.5, t_on_ms: 320.0, p_off: 0.48, a_off: 0.5, t_off_ms: 480.0 },
            int: Constants { p_on: 0.3, a_on: 0.5, t_on_ms: 160.0, p_off: 0.5, a_off: 0.5, t_off_ms: 160.0 },
            t_int_ms: 320.0,
            p_int: 0.41,
            eot_machine: Machine::default(),
            int_machine: Machine::default(),
            run_ms: 0.0,
            sound_ms: None,
            activated: false,
        }
    }
}

impl MicroCf {
    pub(super) fn constants(&mut self) -> Vec<(&'static str, &mut f32)> {
        let Self { eot, int, .. } = self;
        vec![
            ("eot_p_on", &mut eot.p_on),
            ("eot_a_on", &mut eot.a_on),
            ("eot_t_on_ms", &mut eot.t_on_ms),
            ("eot_p_off", &mut eot.p_off),
            ("eot_a_off", &mut eot.a_off),
            ("eot_t_off_ms", &mut eot.t_off_ms),
            ("int_p_on", &mut int.p_on),
            ("int_a_on", &mut int.a_on),
            ("int_t_on_ms", &mut int.t_on_ms),
            ("int_p_off", &mut int.p_off),
            ("int_a_off", &mut int.a_off),
            ("int_t_off_ms", &mut int.t_off_ms),
            ("t_int_ms", &mut self.t_int_ms),
            ("p_int", &mut self.p_int),
        ]
    }

    /// The interruption's machine runs at every tick, whether or not there is a sound to rule on.
    pub(super) fn rule(
        &mut self,
        sound: Option<&mut Sound>,
        seen: &Observation,
        situation: Situation,
        tick_ms: u64,
    ) -> Option<Ruling> {
        let (v, tick_ms) = (seen.voiced(), tick_ms as f32);
        let (p, a) = (seen.scores.share.unwrap_or_default(), seen.scores.activity.unwrap_or_default());
        self.run_ms = if v { self.run_ms + tick_ms } else { 0.0 };
        self.int_machine.tick(&self.int, (v, p, a), tick_ms);
        let requested = self.run_ms >= self.t_int_ms && v && p > self.p_int && self.int_machine.is_on();

        let sound = sound?;
        if self.sound_ms.replace(sound.noticed_ms) != Some(sound.noticed_ms) {
            (self.eot_machine, self.activated) = Default::default();
        }
        // A turn that an interruption or another engine began is one for this machine to end.
        if sound.started && !self.eot_machine.is_on() && (v || !self.activated) {
            self.eot_machine = Machine { phase: Phase::Active, evidence_ms: 0.0 };
        }
        let (p_off, t_off_ms) =
            (self.eot.p_off * (0.5 + situation.eagerness), self.eot.t_off_ms * (1.5 - situation.eagerness));
        let was_on = self.eot_machine.is_on();
        self.eot_machine.tick(&Constants { p_off, t_off_ms, ..self.eot }, (v, p, a), tick_ms);
        let is_on = self.eot_machine.is_on();
        self.activated |= was_on || is_on;
        sound.feedback = situation.agent_speaking && !v && sound.voiced_ms - sound.noticed_ms >= FEEDBACK_MS;
        let starts = requested || (is_on && !situation.agent_speaking);
        // Over the agent, a sound that stops without having interrupted is feedback.
        let dismissed = !v && (!is_on || situation.agent_speaking);
        let ending = self.eot_machine.phase == Phase::Releasing;
        Some(Ruling { starts, dismissed, interrupts: requested, ending, ended: self.activated && !is_on && !v })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `+` is a tick of ON, `-` of OFF and `?` of neither. Gives each phase's initial.
    fn phases(script: &str, t_on_ms: f32, t_off_ms: f32) -> String {
        let constants = Constants { p_on: 0.6, a_on: 0.6, t_on_ms, p_off: 0.4, a_off: 0.4, t_off_ms };
        let mut machine = Machine::default();
        let tick = |letter| {
            let seen = [(true, 0.9, 0.9), (false, 0.1, 0.1), (false, 0.5, 0.1)]["+-?".find(letter).unwrap()];
            machine.tick(&constants, seen, 100.0);
            char::from(b"ICAR"[machine.phase as usize])
        };
        script.chars().map(tick).collect()
    }

    #[test]
    fn the_machine_follows_its_table() {
        assert_eq!(phases("-+?++?--?---+", 200.0, 300.0), "ICICAARRARRIC");
        assert_eq!(phases("+-+?-", 0.0, 0.0), "AIAAI");
    }
}
