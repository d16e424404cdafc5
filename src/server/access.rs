//! Who may send audio and read transcripts.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use axum::http::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, HOST, ORIGIN},
    uri::Authority,
};
use subtle::ConstantTimeEq;

use crate::config::Token;

pub const TOKEN_NEEDED: &str = "this server needs its token, as `authorization: Bearer TOKEN`";

#[derive(Clone)]
pub struct Access(Option<Token>);

impl Access {
    /// `listeners` are the flags and addresses at which calls are served.
    pub fn new(token: Option<Token>, listeners: &[(&str, SocketAddr)]) -> Result<Self> {
        for (flag, address) in listeners {
            ensure!(
                token.is_some() || address.ip().is_loopback(),
                "{flag} {address} is not loopback, so DUPLEXD_TOKEN must be set (`--probes` needs no token)"
            );
        }
        Ok(Self(token))
    }

    /// `offered` is a token that came some other way than in the header.
    pub fn admits(&self, authorization: Option<&[u8]>, offered: Option<&str>) -> bool {
        let bearer = authorization.and_then(|value| value.split_at_checked("bearer ".len()));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer ")).map(|(_, token)| token);
        let given = bearer.or(offered.map(str::as_bytes)).unwrap_or_default();
        self.0.as_ref().is_none_or(|token| token.secret().as_bytes().ct_eq(given).into())
    }

    /// A browser lets any page open a WebSocket, and a page can point its own name at loopback.
    pub fn check_browser(&self, headers: &HeaderMap, offered: Option<&str>) -> Result<(), (StatusCode, &'static str)> {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        if let Some(origin) = header(ORIGIN) {
            let host = header(HOST).filter(|&host| origin.split_once("://").is_some_and(|(_, from)| from == host));
            if !host.is_some_and(|host| self.0.is_some() || is_loopback(host)) {
                return Err((StatusCode::FORBIDDEN, "a page from another origin may not connect"));
            }
        }
        let admitted = self.admits(header(AUTHORIZATION).map(str::as_bytes), offered);
        admitted.then_some(()).ok_or((StatusCode::UNAUTHORIZED, TOKEN_NEEDED))
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|host| {
        host.host() == "localhost"
            || host.host().trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
