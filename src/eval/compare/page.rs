//! A comparison as one HTML file, with no script and nothing to fetch. It holds words, and no audio.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{AFTER_MS, BEFORE_MS, Comparison, FIGURES, Scene};
use crate::{
    audio::CHUNK_MS,
    eval::{Figure, STATES},
    proto::{Decision, EventKind},
};

const STYLE: &str = include_str!("page.css");
/// In the picture's units.
const MARGIN: f64 = 130.0;
const WIDTH: f64 = 1000.0;
const LANE_HEIGHT: usize = 84;

pub fn page(comparison: &Comparison, engines: [&str; 2]) -> String {
    let (figures, title) = (comparison.figures(), format!("{} against {}", engines[0], engines[1]));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
            title { (title) }
            style { (PreEscaped(STYLE)) }
            h1 { (title) }
            table {
                tr { td {} @for engine in engines { th { (engine) } } }
                @for name in FIGURES {
                    tr {
                        th { (name) }
                        @for all in &figures {
                            td { (Figure::cell(all, name)) }
                        }
                    }
                }
            }
            p { "In brackets: 95% confidence intervals." }
            h2 { "Disagreements: " (comparison.scenes.len()) " of " (comparison.disagreements.len()) }
            p {
                "Each bar is a chunk's state, under its end-of-turn probability: "
                @for state in STATES { span class=(state.name()) { "■ " (state.name()) " " } }
            }
            @for scene in &comparison.scenes { (draw(scene, engines)) }
        }
    };
    page.into_string()
}

fn draw(Scene { file, disagreement, decisions }: &Scene, engines: [&str; 2]) -> Markup {
    let start_ms = disagreement.audio_ms.saturating_sub(BEFORE_MS);
    let scale = (WIDTH - MARGIN) / (BEFORE_MS + AFTER_MS + CHUNK_MS) as f64;
    let x = |ms: u64| (MARGIN + (ms + CHUNK_MS - start_ms) as f64 * scale).round();
    let wide = (CHUNK_MS as f64 * scale).floor();
    let shown = [EventKind::TurnStarted, EventKind::BargeIn, EventKind::Backchannel, EventKind::TurnEnded];
    let chunk = |decision: &Decision| {
        let (left, height) =
            (x(decision.audio_ms) - wide, (decision.scores.unwrap_or_default().end_of_turn * 24.0).round());
        let names: Vec<_> =
            shown.into_iter().filter(|&kind| decision.event(kind).is_some()).map(EventKind::name).collect();
        html! {
            rect class="forecast" x=(left) y=(26.0 - height) width=(wide - 1.0) height=(height) {}
            rect class=(decision.state().name()) x=(left) y="28" width=(wide - 1.0) height="18" {}
            @if !names.is_empty() {
                @let row = if decision.event(EventKind::TurnEnded).is_some() { 62 } else { 76 };
                rect x=(x(decision.audio_ms)) y="0" width="1" height=(row) {}
                text x=(x(decision.audio_ms) + 4.0) y=(row) { (names.join(", ")) }
            }
        }
    };
    html! {
        h3 {
            (file.display()) ", " (format!("{:.2}", disagreement.audio_ms as f64 / 1000.0)) " s: only "
            (engines[disagreement.side]) " gave " (disagreement.kind.name())
        }
        svg viewBox=(format!("0 0 {WIDTH} {}", 2 * LANE_HEIGHT + 16)) role="img" aria-label="Both engines' states and events" {
            @for second in start_ms.div_ceil(1000)..(start_ms + BEFORE_MS + AFTER_MS).div_ceil(1000) {
                text class="idle" x=(x(1000 * second)) y="12" { (second) " s" }
            }
            @for (side, decisions) in decisions.iter().enumerate() {
                g transform=(format!("translate(0 {})", 16 + side * LANE_HEIGHT)) {
                    text y="42" { (engines[side]) }
                    @for decision in decisions { (chunk(decision)) }
                }
            }
        }
        @for (engine, decisions) in engines.iter().zip(decisions) {
            @for said in decisions.iter().filter_map(|decision| decision.event(EventKind::TurnEnded)) {
                @if !said.transcript().is_empty() { p { b { (engine) ": " } q { (said.transcript()) } } }
            }
        }
    }
}
