//! The projection engine, against our trainer.

use std::{path::Path, sync::Arc};

use duplexd::{
    audio::CHUNK_SAMPLES,
    engine::{Engine, Step, projection::Projection},
    nn::Arithmetic,
    proto::Asr,
};

use crate::{ROOT, assert_near, lines, sample};

#[test]
fn the_builtin_model_matches_its_trainer_beside_a_call_with_one_channel() {
    let model = Arc::new(Projection::load("builtin", Arithmetic::F32).unwrap());
    let (user, [mut mono, mut stereo]) = (sample(), [(); 2].map(|()| model.clone().open(Asr::None, "en")));
    let agent: Vec<f32> = user.iter().rev().copied().collect();
    let expected = lines(&Path::new(ROOT).join("tests/fixtures/projection.jsonl"));
    assert_eq!(expected.len(), user.len() / CHUNK_SAMPLES);
    for (at, ((audio, agent), line)) in
        user.chunks(CHUNK_SAMPLES).zip(agent.chunks(CHUNK_SAMPLES)).zip(expected).enumerate()
    {
        let steps =
            [Step { audio: agent, ..Step::default() }, Step { audio, agent_audio: Some(agent), ..Step::default() }];
        let scores = model.step([&mut mono, &mut stereo].into_iter().zip(steps).collect()).unwrap()[1][0].scores;
        assert_near(scores.share(), &line["share"], 1e-3, &format!("chunk {at}: share"));
        assert_near(scores.activity(), &line["activity"], 1e-3, &format!("chunk {at}: activity"));
    }
}
