//! What the two ends of a tunnel say to each other. The relay has only this and the standard library.
//!
//! An end sends a connection's data only while it has credit, and gives credit back for what it has passed on. So a
//! connection that nobody reads holds up no other, and takes a bounded amount of memory.

pub const HEADER_BYTES: usize = 9;
/// The relay lets further connections wait.
pub const MAX_CONNECTIONS: usize = 64;
pub const MAX_DATA_BYTES: u32 = 64 << 10;
/// The credit with which the relay starts each connection.
pub const WINDOW_TO_BRAIN: u32 = 128 << 10;
/// The credit with which the brain starts each connection. This much can wait in the sandbox's own memory.
pub const WINDOW_TO_SANDBOX: u32 = 2 << 20;

/// The relay numbers its connections.
pub type ConnectionId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// The relay's first frame.
    Listening {
        port: u16,
    },
    Open {
        id: ConnectionId,
    },
    /// This many bytes follow.
    Data {
        id: ConnectionId,
        bytes: u32,
    },
    Credit {
        id: ConnectionId,
        bytes: u32,
    },
    /// The sender is done with the connection, in both directions. Its place is free once the brain has said this.
    Close {
        id: ConnectionId,
    },
}

impl Header {
    /// A header is a kind, an id and a number.
    pub fn encode(self) -> [u8; HEADER_BYTES] {
        let (kind, id, number) = match self {
            Self::Listening { port } => (b'L', 0, port.into()),
            Self::Open { id } => (b'O', id, 0),
            Self::Data { id, bytes } => (b'D', id, bytes),
            Self::Credit { id, bytes } => (b'C', id, bytes),
            Self::Close { id } => (b'X', id, 0),
        };
        let mut encoded = [kind; HEADER_BYTES];
        encoded[1..5].copy_from_slice(&id.to_be_bytes());
        encoded[5..].copy_from_slice(&number.to_be_bytes());
        encoded
    }

    pub fn decode(encoded: [u8; HEADER_BYTES]) -> Option<Self> {
        let id = u32::from_be_bytes(*encoded[1..].first_chunk()?);
        let number = u32::from_be_bytes(*encoded.last_chunk()?);
        match encoded[0] {
            b'L' => Some(Self::Listening { port: number.try_into().ok()? }),
            b'O' => Some(Self::Open { id }),
            b'D' if number <= MAX_DATA_BYTES => Some(Self::Data { id, bytes: number }),
            b'C' => Some(Self::Credit { id, bytes: number }),
            b'X' => Some(Self::Close { id }),
            _ => None,
        }
    }
}

pub fn data_frame(id: ConnectionId, data: &[u8]) -> Vec<u8> {
    let bytes = data.len().try_into().expect("a frame's data is short");
    [&Header::Data { id, bytes }.encode(), data].concat()
}

/// Where the relay on this port saves the certificate that its programs must trust.
pub fn certificate_file(folder: &str, port: u16) -> String {
    format!("{folder}/.bh-gateway-{port}.crt")
}
