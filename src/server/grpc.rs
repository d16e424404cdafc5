use std::{pin::Pin, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::net::TcpListener;
use tokio_stream::{Stream, StreamExt, wrappers::ReceiverStream};
use tonic::{
    Code, Request, Response, Status, Streaming,
    transport::{Server, server::TcpIncoming},
};

use crate::{
    proto::{
        self, CallRequest, Decision, DescribeRequest, Description, SubscribeRequest, SubscribeResponse,
        duplex_server::{Duplex, DuplexServer},
    },
    runtime::{CallError, Runtime},
};

const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The connection's window is every call's together, so a call that is not read blocks no other.
const STREAM_WINDOW_BYTES: u32 = 64 << 10;
/// Without pings, a caller that vanishes would keep its place and its id for ever.
const PING_INTERVAL: Duration = Duration::from_secs(20);

type Responses<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub async fn serve(runtime: Arc<Runtime>, listener: TcpListener) -> Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<DuplexServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(STREAM_WINDOW_BYTES * (runtime.describe().max_calls + 16))
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(DuplexServer::new(Service(runtime)).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))
        .await?;
    Ok(())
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
        let responses =
            futures_util::stream::unfold(self.0.subscribe(request.into_inner())?, |mut subscription| async {
                Some((Ok(subscription.next().await?), subscription))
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
            CallError::NoWhisper => Code::FailedPrecondition,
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
