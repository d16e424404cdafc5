//! Who may send audio and read transcripts, and who may change the routing.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use axum::http::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, HOST, ORIGIN},
    uri::Authority,
};
use subtle::ConstantTimeEq;

use crate::config::{Settings, Token};

pub const TOKEN_NEEDED: &str = "this server needs its token, as `authorization: Bearer TOKEN`";

#[derive(Clone)]
pub struct Access {
    token: Option<Token>,
    admin_token: Option<Token>,
}

impl Access {
    /// `listeners` are the flags and addresses at which calls are served.
    pub fn new(Settings { token, admin_token, .. }: &Settings, listeners: &[(&str, SocketAddr)]) -> Result<Self> {
        ensure!(token.is_none() || token != admin_token, "DUPLEXD_ADMIN_TOKEN must differ from DUPLEXD_TOKEN");
        for (flag, address) in listeners {
            ensure!(
                token.is_some() || address.ip().is_loopback(),
                "{flag} {address} is not loopback, so DUPLEXD_TOKEN must be set (`--probes` needs no token)"
            );
        }
        Ok(Self { token: token.clone(), admin_token: admin_token.clone() })
    }

    /// `offered` is a token that came some other way than in the header.
    pub fn admits(&self, authorization: Option<&[u8]>, offered: Option<&str>) -> bool {
        self.token.as_ref().is_none_or(|token| is_token(token, bearer(authorization).or(offered.map(str::as_bytes))))
    }

    /// Why the routing may not be changed, if it may not.
    pub fn check_admin(&self, authorization: Option<&[u8]>) -> Result<(), &'static str> {
        let token = self.admin_token.as_ref().ok_or("this server was started without DUPLEXD_ADMIN_TOKEN")?;
        is_token(token, bearer(authorization)).then_some(()).ok_or("routing needs this server's admin token")
    }

    /// A browser lets any page open a WebSocket, and a page can point its own name at loopback.
    pub fn check_browser(&self, headers: &HeaderMap, offered: Option<&str>) -> Result<(), (StatusCode, &'static str)> {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        if let Some(origin) = header(ORIGIN) {
            let host = header(HOST).filter(|&host| origin.split_once("://").is_some_and(|(_, from)| from == host));
            if !host.is_some_and(|host| self.token.is_some() || is_loopback(host)) {
                return Err((StatusCode::FORBIDDEN, "a page from another origin may not connect"));
            }
        }
        let admitted = self.admits(header(AUTHORIZATION).map(str::as_bytes), offered);
        admitted.then_some(()).ok_or((StatusCode::UNAUTHORIZED, TOKEN_NEEDED))
    }
}

fn bearer(authorization: Option<&[u8]>) -> Option<&[u8]> {
    let (scheme, token) = authorization?.split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
}

fn is_token(token: &Token, given: Option<&[u8]>) -> bool {
    token.secret().as_bytes().ct_eq(given.unwrap_or_default()).into()
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|host| {
        host.host() == "localhost"
            || host.host().trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
