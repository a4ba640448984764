//! sandboxd's `process.v1.ProcessService`: the two calls that `bh` makes, and their messages.

use bytes::Bytes;
use http::uri::PathAndQuery;
use tonic::metadata::{Ascii, MetadataValue};
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

#[derive(Clone, PartialEq, prost::Message)]
struct Config {
    #[prost(string, repeated, tag = "1")]
    command: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct StartRequest {
    #[prost(message, optional, tag = "1")]
    config: Option<Config>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct StartResponse {
    #[prost(oneof = "Event", tags = "1, 2, 3, 4")]
    pub event: Option<Event>,
}

/// Both `InitEvent` and `ExitEvent` are one number in field 1.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Number {
    #[prost(int32, tag = "1")]
    pub value: i32,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Event {
    #[prost(message, tag = "1")]
    Started(Number),
    #[prost(bytes = "bytes", tag = "2")]
    Stdout(Bytes),
    #[prost(bytes = "bytes", tag = "3")]
    Stderr(Bytes),
    #[prost(message, tag = "4")]
    Exited(Number),
}

#[derive(Clone, PartialEq, prost::Message)]
struct Empty {}

#[derive(Clone, PartialEq, prost::Message)]
struct WriteStdinRequest {
    #[prost(int32, tag = "1")]
    process_id: i32,
    #[prost(bytes = "bytes", optional, tag = "2")]
    input: Option<Bytes>,
    #[prost(message, optional, tag = "3")]
    eof: Option<Empty>,
}

#[derive(Clone)]
pub struct Processes {
    pub channel: Channel,
    pub authorization: Option<MetadataValue<Ascii>>,
}

impl Processes {
    async fn prepare<T>(&self, message: T) -> Result<(tonic::client::Grpc<Channel>, Request<T>), Status> {
        let mut client = tonic::client::Grpc::new(self.channel.clone());
        client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
        let mut request = Request::new(message);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        Ok((client, request))
    }

    /// Dropping the stream kills the command's process group.
    pub async fn start(&self, command: Vec<String>) -> Result<Streaming<StartResponse>, Status> {
        let (mut client, request) = self.prepare(StartRequest { config: Some(Config { command }) }).await?;
        let path = PathAndQuery::from_static("/process.v1.ProcessService/Start");
        Ok(client.server_streaming(request, path, ProstCodec::default()).await?.into_inner())
    }

    /// `None` closes stdin.
    pub async fn write_stdin(&self, process_id: i32, input: Option<Bytes>) -> Result<(), Status> {
        let eof = input.is_none().then_some(Empty {});
        let (mut client, request) = self.prepare(WriteStdinRequest { process_id, input, eof }).await?;
        let path = PathAndQuery::from_static("/process.v1.ProcessService/WriteStdin");
        client.unary::<_, Empty, _>(request, path, ProstCodec::default()).await.map(drop)
    }
}
