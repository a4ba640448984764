//! sandboxd's `process.v1.ProcessService`: the two calls that `bh` makes, and their messages.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::uri::PathAndQuery;
use tonic::client::Grpc;
use tonic::metadata::{Ascii, MetadataValue};
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

pub const START_PATH: &str = "/process.v1.ProcessService/Start";
pub const WRITE_STDIN_PATH: &str = "/process.v1.ProcessService/WriteStdin";

/// What a process gets in its environment, beside sandboxd's own.
pub type Variables = BTreeMap<String, String>;

#[derive(Clone, PartialEq, prost::Message)]
pub struct StartRequest {
    #[prost(message, optional, tag = "1")]
    pub config: Option<ProcessConfig>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ProcessConfig {
    #[prost(string, repeated, tag = "1")]
    pub command: Vec<String>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub env_vars: Variables,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct StartResponse {
    #[prost(oneof = "ProcessEvent", tags = "1, 2, 3, 4")]
    pub event: Option<ProcessEvent>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum ProcessEvent {
    #[prost(message, tag = "1")]
    Started(InitEvent),
    #[prost(bytes = "bytes", tag = "2")]
    Stdout(Bytes),
    #[prost(bytes = "bytes", tag = "3")]
    Stderr(Bytes),
    #[prost(message, tag = "4")]
    Exited(ExitEvent),
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct InitEvent {
    #[prost(int32, tag = "1")]
    pub process_id: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ExitEvent {
    #[prost(int32, tag = "1")]
    pub exit_code: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct WriteStdinRequest {
    #[prost(int32, tag = "1")]
    pub process_id: i32,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub input: Option<Bytes>,
    #[prost(message, optional, tag = "3")]
    pub eof: Option<Empty>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Empty {}

/// The client of the service.
#[derive(Clone)]
pub struct Processes {
    channel: Channel,
    authorization: Option<MetadataValue<Ascii>>,
}

/// A command that sandboxd runs. Dropping it before its events have ended kills its process group.
pub struct Process {
    pub id: i32,
    events: Streaming<StartResponse>,
}

impl Processes {
    pub fn new(channel: Channel, authorization: Option<MetadataValue<Ascii>>) -> Self {
        Self { channel, authorization }
    }

    /// Returns `None` if sandboxd takes the request, but does not report that the command has started.
    pub async fn start(&self, argv: Vec<String>, env_vars: Variables) -> Result<Option<Process>, Status> {
        let request = self.authorize(StartRequest { config: Some(ProcessConfig { command: argv, env_vars }) });
        let path = PathAndQuery::from_static(START_PATH);
        let response = self.client().await?.server_streaming(request, path, ProstCodec::default()).await?;
        let mut events: Streaming<StartResponse> = response.into_inner();
        match events.message().await?.and_then(|message| message.event) {
            Some(ProcessEvent::Started(started)) => Ok(Some(Process { id: started.process_id, events })),
            _ => Ok(None),
        }
    }

    pub async fn write_stdin(&self, process_id: i32, input: Bytes) -> Result<(), Status> {
        self.send_stdin(WriteStdinRequest { process_id, input: Some(input), eof: None }).await
    }

    pub async fn close_stdin(&self, process_id: i32) -> Result<(), Status> {
        self.send_stdin(WriteStdinRequest { process_id, input: None, eof: Some(Empty {}) }).await
    }

    async fn send_stdin(&self, message: WriteStdinRequest) -> Result<(), Status> {
        let path = PathAndQuery::from_static(WRITE_STDIN_PATH);
        self.client().await?.unary::<_, Empty, _>(self.authorize(message), path, ProstCodec::default()).await?;
        Ok(())
    }

    async fn client(&self) -> Result<Grpc<Channel>, Status> {
        let mut client = Grpc::new(self.channel.clone());
        client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(client)
    }

    fn authorize<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        request
    }
}

impl Process {
    /// Returns `None` once the events have ended. An event of a kind that is not known here is skipped.
    pub async fn next_event(&mut self) -> Result<Option<ProcessEvent>, Status> {
        while let Some(message) = self.events.message().await? {
            if message.event.is_some() {
                return Ok(message.event);
            }
        }
        Ok(None)
    }

    /// Discards the output, and returns the exit code if one came.
    pub async fn wait(mut self) -> Result<Option<i32>, Status> {
        let mut exit_code = None;
        while let Some(event) = self.next_event().await? {
            if let ProcessEvent::Exited(exit) = event {
                exit_code = Some(exit.exit_code);
            }
        }
        Ok(exit_code)
    }
}
