//! The gRPC service that changes which engines calls get.

use std::sync::Arc;

use tonic::{Request, Response, Status};

use crate::{
    proto::{Routes, SetRoutesRequest, SwitchRequest, SwitchResponse, routing_server::Routing},
    runtime::Runtime,
};

pub struct RoutingService(pub Arc<Runtime>);

#[tonic::async_trait]
impl Routing for RoutingService {
    async fn set_routes(&self, request: Request<SetRoutesRequest>) -> Result<Response<Routes>, Status> {
        Ok(Response::new(self.0.set_routes(request.into_inner())?))
    }

    async fn switch(&self, request: Request<SwitchRequest>) -> Result<Response<SwitchResponse>, Status> {
        Ok(Response::new(SwitchResponse { calls: self.0.switch(request.into_inner())? as u32 }))
    }
}
