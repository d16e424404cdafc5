use std::{pin::Pin, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::net::TcpListener;
use tokio_stream::{Stream, StreamExt, wrappers::ReceiverStream};
use tonic::{
    Code, Request, Response, Status, Streaming,
    service::interceptor::InterceptedService,
    transport::{Server, ServerTlsConfig, server::TcpIncoming},
};
use tonic_health::ServingStatus;

use super::{Access, access::TOKEN_NEEDED, routing::RoutingService};
use crate::{
    proto::{
        self, CallRequest, Decision, DescribeRequest, Description, SubscribeRequest, SubscribeResponse,
        duplex_server::{Duplex, DuplexServer},
        routing_server::RoutingServer,
    },
    runtime::{CallError, MAX_MESSAGE_BYTES, Phase, Runtime, SUBSCRIBERS_PER_CALL},
};

/// The connection's window is every call's together, so a call that is not read blocks no other.
const STREAM_WINDOW_BYTES: u32 = 64 << 10;
/// A client queues silently at HTTP/2's limit on streams, so that lies beyond our own, which refuse.
const SPARE_STREAMS: u32 = 128;
/// Without pings, a caller that vanishes would keep its place and its id for ever.
const PING_INTERVAL: Duration = Duration::from_secs(20);

type Responses<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub async fn serve(
    runtime: Arc<Runtime>,
    listener: TcpListener,
    access: Access,
    tls: Option<ServerTlsConfig>,
) -> Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<DuplexServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let admin = access.clone();
    let check_admin = move |request: Request<()>| {
        admin.check_admin(authorization(&request)).map(|()| request).map_err(Status::permission_denied)
    };
    let check_token = move |request: Request<()>| {
        let admitted = access.admits(authorization(&request), None);
        admitted.then_some(request).ok_or_else(|| Status::unauthenticated(TOKEN_NEEDED))
    };
    let duplex = DuplexServer::new(Service(runtime.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let closed = async {
        runtime.reaches(Phase::Draining).await;
        reporter.set_not_serving::<DuplexServer<Service>>().await;
        reporter.set_service_status("", ServingStatus::NotServing).await;
        runtime.reaches(Phase::Closed).await;
    };
    let max_calls = runtime.describe().max_calls;
    tls.into_iter()
        .try_fold(Server::builder(), Server::tls_config)?
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(STREAM_WINDOW_BYTES * (max_calls + SPARE_STREAMS))
        .max_concurrent_streams(max_calls * (1 + SUBSCRIBERS_PER_CALL as u32) + SPARE_STREAMS)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(InterceptedService::new(duplex, check_token))
        .add_service(RoutingServer::with_interceptor(RoutingService(runtime.clone()), check_admin))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), closed)
        .await?;
    Ok(())
}

fn authorization(request: &Request<()>) -> Option<&[u8]> {
    request.metadata().get("authorization").map(|value| value.as_bytes())
}

struct Service(Arc<Runtime>);

#[tonic::async_trait]
impl Duplex for Service {
    type CallStream = Responses<Decision>;
    type SubscribeStream = Responses<SubscribeResponse>;

    async fn call(&self, request: Request<Streaming<CallRequest>>) -> Result<Response<Self::CallStream>, Status> {
        let requests = request.into_inner().map(|request| request.map_err(|status| CallError::Input(status.into())));
        let decisions = ReceiverStream::new(self.0.call(requests).await?);
        Ok(Response::new(Box::pin(decisions.map(|decision| Ok(decision?)))))
    }

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Result<Response<Self::SubscribeStream>, Status> {
        let open = Some((self.0.subscribe(request.into_inner())?, self.0.clone()));
        let responses = futures_util::stream::unfold(open, async |open| {
            let (mut subscription, runtime) = open?;
            let response = tokio::select! {
                biased;
                response = subscription.next() => response?,
                () = runtime.reaches(Phase::Closed) => return Some((Err(CallError::Draining.into()), None)),
            };
            Some((Ok(response), Some((subscription, runtime))))
        });
        Ok(Response::new(Box::pin(responses)))
    }

    async fn describe(&self, _: Request<DescribeRequest>) -> Result<Response<Description>, Status> {
        Ok(Response::new(self.0.describe()))
    }
}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        let code = match error {
            CallError::Invalid(_) | CallError::BadSample(_) => Code::InvalidArgument,
            CallError::NoConfig(_) => Code::DeadlineExceeded,
            CallError::Duplicate(_) => Code::AlreadyExists,
            CallError::NoCall(_) => Code::NotFound,
            CallError::Draining => Code::Unavailable,
            CallError::NoAsr => Code::FailedPrecondition,
            CallError::TooMuchText(_) => Code::OutOfRange,
            CallError::Full(..) | CallError::Unread(_) => Code::ResourceExhausted,
            CallError::Input(error) => {
                return error.downcast().unwrap_or_else(|error| Status::cancelled(error.to_string()));
            }
            CallError::Internal(_) => Code::Internal,
        };
        Status::new(code, error.to_string())
    }
}
