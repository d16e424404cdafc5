//! The WebSocket and the console's files.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Query, State, WebSocketUpgrade},
    http::{
        HeaderMap,
        header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
    routing::get,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Access, turn::Sessions};
use crate::runtime::{MAX_MESSAGE_BYTES, Runtime};

const CONSOLE: [(&str, &str, &str); 5] = [
    ("/", "text/html; charset=utf-8", include_str!("console/index.html")),
    ("/console.css", "text/css", include_str!("console/console.css")),
    ("/console.js", "text/javascript", include_str!("console/console.js")),
    ("/timeline.js", "text/javascript", include_str!("console/timeline.js")),
    ("/capture.js", "text/javascript", include_str!("console/capture.js")),
];
const POLICY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'";

#[derive(Clone)]
struct Site {
    runtime: Arc<Runtime>,
    sessions: Arc<Sessions>,
    access: Access,
}

#[derive(Deserialize)]
struct Offer {
    /// For clients that can set nothing but a URL.
    token: Option<String>,
}

pub fn routes(runtime: Arc<Runtime>, access: Access) -> Router {
    let mut routes = Router::new().route("/turn", get(turn)).route("/health", get(health));
    for (path, kind, body) in CONSOLE {
        routes = routes.route(path, get(([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY)], body)));
    }
    routes.with_state(Site { sessions: Sessions::start(runtime.clone()), runtime, access })
}

async fn turn(
    State(site): State<Site>,
    Query(offer): Query<Offer>,
    headers: HeaderMap,
    socket: WebSocketUpgrade,
) -> Response {
    let socket =
        socket.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES).read_buffer_size(16 << 10);
    let admitted = site.access.check_browser(&headers, offer.token.as_deref());
    admitted.map(|()| socket.on_upgrade(|socket| site.sessions.converse(socket))).into_response()
}

/// X2-Turn's health check.
async fn health(State(Site { runtime, sessions, .. }): State<Site>) -> Json<Value> {
    let about = runtime.describe();
    Json(json!({
        "ok": runtime.is_ready(),
        "backend": about.engine,
        "sessions": sessions.count(),
        "model": about.model,
        "engines": about.engines,
    }))
}
